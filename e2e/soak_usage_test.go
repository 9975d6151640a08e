package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// soakWarmUp is how long memory takes to settle after fillHistories.
const soakWarmUp = 5 * time.Minute

// fillHistories takes each store past the outcomes and changes that it remembers.
// The soak's own load would need over an hour for that, and look like a leak meanwhile.
func (s *soak) fillHistories(flows *soakFlows) {
	const workers, commits, runs = 32, 1 << 17, 4000
	var filling sync.WaitGroup
	for worker := range workers {
		node := s.nodes[worker%soakNodes]
		c := node.Client()
		key := fmt.Sprint("filler/", worker)
		filling.Go(func() {
			defer c.Close()
			for i := range 2 * commits / workers {
				if err := c.Keys().In(accountStore(i)).Put(s.t.Context(), key, fmt.Append(nil, i)); !isOutage(err) && !assert.NoError(s.t, err) {
					return
				}
			}
			for range runs / workers {
				assert.NoError(s.t, flows.run(node))
			}
		})
	}
	filling.Wait()
	s.t.Logf("%v: the stores' histories are full", s.age())
}

// refillChangeLogs follows a restore or a recovery, which empties each store's log of changes.
// Memory would otherwise depend on how long ago that was. The pauses let the watchers keep up.
func (s *soak) refillChangeLogs() {
	const logSize, valueSize = 8 << 20, 128 << 10
	// A change holds both the old and the new value.
	for i := range 1 + logSize/(2*valueSize) {
		for _, store := range soakStores {
			rig.Eventually(s.t, func() error {
				return s.observer.Keys().In(store).Put(s.t.Context(), "filler/large", fmt.Appendf(nil, "%*d", valueSize, i))
			})
		}
		time.Sleep(150 * time.Millisecond)
	}
}

// soakGauges must stay flat after their warm-up, to within their slack.
var soakGauges = [...]struct {
	name, metric string
	unit, slack  float64
	warmUp       time.Duration
}{
	{"goroutines", "go_goroutines", 1, 8, 0},
	{"descriptors", "process_open_fds", 1, 4, 0},
	// The collector's goal is twice what was live.
	{"live heap, MB", "go_memstats_next_gc_bytes", 2e6, 3, soakWarmUp},
	{"resident, MB", "process_resident_memory_bytes", 1e6, 10, soakWarmUp},
	{"the mesh's goroutines", "ntpd_lite_mesh_goroutines", 1, 8, 0},
	{"the mesh's descriptors", "ntpd_lite_mesh_process_open_fds", 1, 4, 0},
	{"the mesh's live heap, MB", "ntpd_lite_mesh_heap_goal_bytes", 2e6, 3, soakWarmUp},
	{"the mesh's resident, MB", "ntpd_lite_mesh_process_resident_memory_bytes", 1e6, 10, soakWarmUp},
}

// soakUsage has each gauge of the spared daemon, after every round since its warm-up.
type soakUsage [len(soakGauges)][]float64

func (u *soakUsage) sample(s *soak, faultsFor time.Duration) {
	// An http.Client would dial from another goroutine, and so in the machine's own network.
	conn, err := net.Dial("tcp", s.nodes[soakSpared].address+":9123")
	require.NoError(s.t, err)
	defer conn.Close()
	require.NoError(s.t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	_, err = io.WriteString(conn, "GET /metrics HTTP/1.0\r\n\r\n")
	require.NoError(s.t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(s.t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	var line strings.Builder
	for i, gauge := range soakGauges {
		_, rest, _ := strings.Cut(string(page), "\n"+gauge.metric+" ")
		var value float64
		_, err := fmt.Sscan(rest, &value)
		require.NoError(s.t, err, gauge.metric)
		if faultsFor > gauge.warmUp {
			u[i] = append(u[i], value/gauge.unit)
		}
		fmt.Fprintf(&line, "; %s: %.0f", gauge.name, value/gauge.unit)
	}
	s.t.Logf("%v: recovered%s", s.age(), &line)
}

// check compares the least values of the two halves: a leak raises
// the floor, and work in hand or a log that awaits compaction does not.
func (u *soakUsage) check(t *testing.T) {
	const leastRounds = 30
	for i, gauge := range soakGauges {
		rounds := len(u[i])
		if rounds < leastRounds {
			t.Logf("%s: too few rounds to judge", gauge.name)
			continue
		}
		early := slices.Min(u[i][:rounds/2])
		late := slices.Min(u[i][rounds/2:])
		t.Logf("%s: least %.1f in the first half of %d rounds, and %.1f in the second; most %.1f", gauge.name, early, rounds, late, slices.Max(u[i]))
		assert.LessOrEqual(t, late, early+gauge.slack, "%s is not flat", gauge.name)
	}
}
