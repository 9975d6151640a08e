package main

import (
	"context"
	"strconv"
	"time"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

const watchers = 100

// deliveries puts one value after another, through each host in turn, and times each until the last
// of the watchers has it. Every watcher has a connection of its own, and they are spread over the hosts.
func deliveries(t *trial, s keyService) func() lockResult {
	const key = "watched"
	ctx, stop := context.WithCancel(context.Background())
	t.Cleanup(stop)
	var writers []func(context.Context, string) error
	for host := range clusterSize {
		writers = append(writers, s.writer(host, key))
	}
	seen := make(chan string, watchers)
	awaitAll := func(value string) {
		timeout := time.After(rig.Patience)
		for range watchers {
			select {
			case got := <-seen:
				if got != value {
					t.Fatalf("a watcher saw %q in place of %q", got, value)
				}
			case <-timeout:
				t.Fatalf("a watcher did not see %q", value)
			}
		}
	}
	t.must(writers[0](ctx, "first"))
	for i := range watchers {
		s.watch(ctx, i%clusterSize, key, func(value string) { seen <- value })
	}
	awaitAll("first")

	puts := 0
	return func() lockResult {
		var took []float64
		before := cpuOf(t, s.processes)
		for end := time.Now().Add(t.length); time.Now().Before(end); puts++ {
			value := strconv.Itoa(puts)
			began := time.Now()
			t.must(writers[puts%clusterSize](ctx, value))
			awaitAll(value)
			took = append(took, micros(time.Since(began)))
		}
		used := cpuOf(t, s.processes) - before
		return lockResult{median: quantile(took, 0.5), tail: quantile(took, 0.99), cpu: micros(used) / float64(len(took))}
	}
}

func watchDelivery(t *trial) {
	const what = "a put reaches 100 watchers, "
	record := comparing(t, "etcd", deliveries(t, startOurKeys(t)), deliveries(t, startEtcdKeys(t)))
	record(figure{What: what + "median µs", Ratio: "watch", LowerIsBetter: true}, paceMedian)
	record(figure{What: what + "99th percentile µs", LowerIsBetter: true}, paceTail)
	record(figure{What: what + "servers' CPU µs", LowerIsBetter: true}, paceCPU)
}
