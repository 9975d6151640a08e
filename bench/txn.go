package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/ntpd-lite/ntpd-lite/client"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

const (
	bankClients    = 32
	openingBalance = 1000
)

// ledger is the accounts, within one attempt at a transaction.
type ledger interface {
	balance(account string) (int, error)
	set(account string, balance int) error
}

// bankClient runs transactions as one client, and retries them on conflict.
type bankClient func(work func(ledger) error) error

// bank is a running cluster of either side.
type bank struct {
	processes []*rig.Process
	connect   func(host int) bankClient
}

// cpu counts the clients too, which share the machine.
func (b bank) cpu(t *trial) time.Duration {
	return rig.CPUTime(t, os.Getpid()) + cpuOf(t, b.processes)
}

type ourLedger struct{ *client.Tx }

func (l ourLedger) balance(account string) (int, error) {
	value, err := l.Get(context.Background(), account)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(value))
}

func (l ourLedger) set(account string, balance int) error {
	return l.Put(context.Background(), account, strconv.AppendInt(nil, int64(balance), 10))
}

func startOurBank(t *trial, wrapper ...string) (bank, *rig.Mesh) {
	m := rig.StartMeshUnder(t, wrapper, clusterSize)
	m.AwaitStores()
	b := bank{connect: func(host int) bankClient {
		c := m.Nodes[host].Client()
		return func(work func(ledger) error) error {
			return c.Transact(context.Background(), func(tx *client.Tx) error { return work(ourLedger{tx}) })
		}
	}}
	for _, node := range m.Nodes {
		b.processes = append(b.processes, node.Process)
	}
	return b, m
}

type etcdLedger struct{ concurrency.STM }

func (l etcdLedger) balance(account string) (int, error) { return strconv.Atoi(l.Get(account)) }

func (l etcdLedger) set(account string, balance int) error {
	l.Put(account, strconv.Itoa(balance))
	return nil
}

func startEtcdBank(t *trial, wrapper ...string) bank {
	cluster := startEtcd(t, wrapper...)
	b := bank{connect: func(host int) bankClient { return etcdTeller(cluster[host].client()) }}
	for _, member := range cluster {
		b.processes = append(b.processes, member.Process)
	}
	return b
}

func etcdTeller(c *etcd.Client) bankClient {
	return func(work func(ledger) error) error {
		_, err := concurrency.NewSTM(c, func(stm concurrency.STM) error { return work(etcdLedger{stm}) })
		return err
	}
}

// transfer reads two accounts, one after the other, and writes both.
func transfer(l ledger, from, to string) error {
	source, err := l.balance(from)
	if err != nil {
		return err
	}
	target, err := l.balance(to)
	if err != nil {
		return err
	}
	return cmp.Or(l.set(from, source-1), l.set(to, target+1))
}

// bankResult is what one side measured in one round.
type bankResult struct{ perSecond, tail, cpu, attempts float64 }

// accountsAtOnce keeps a transaction within etcd's limit of 128 operations.
const accountsAtOnce = 50

// openAccounts returns the names of new accounts.
func openAccounts(t *trial, clerk bankClient, count int) []string {
	branch := rand.Uint32()
	accounts := make([]string, count)
	for i := range accounts {
		accounts[i] = fmt.Sprintf("%08x/%d", branch, i)
	}
	for some := range slices.Chunk(accounts, accountsAtOnce) {
		t.must(clerk(func(l ledger) (err error) {
			for _, account := range some {
				err = cmp.Or(err, l.set(account, openingBalance))
			}
			return err
		}))
	}
	return accounts
}

// audit fails unless the total is what it was.
func audit(t *trial, clerk bankClient, accounts []string) {
	balances := map[string]int{}
	for some := range slices.Chunk(accounts, accountsAtOnce) {
		t.must(clerk(func(l ledger) (err error) {
			for i := 0; i < len(some) && err == nil; i++ {
				balances[some[i]], err = l.balance(some[i])
			}
			return err
		}))
	}
	total := 0
	for _, balance := range balances {
		total += balance
	}
	if total != len(accounts)*openingBalance {
		t.Fatalf("%d accounts hold %d in all", len(accounts), total)
	}
}

// transfers has clients move money between random accounts. A lone client
// moves from host to host, so that neither side's leader is favoured.
func transfers(t *trial, b bank, clients, accountCount int) func() bankResult {
	var tellers []bankClient
	for i := range max(clients, clusterSize) {
		tellers = append(tellers, b.connect(i%clusterSize))
	}
	accounts := openAccounts(t, tellers[0], accountCount)
	return func() bankResult {
		var attempts atomic.Int64
		before := b.cpu(t)
		took, perSecond := keepBusy(t, clients, func(client, done int) error {
			from := rand.IntN(accountCount)
			to := (from + 1 + rand.IntN(accountCount-1)) % accountCount
			return tellers[(client+done*clients)%len(tellers)](func(l ledger) error {
				attempts.Add(1)
				return transfer(l, accounts[from], accounts[to])
			})
		})
		used := b.cpu(t) - before
		count := float64(len(took))
		audit(t, tellers[0], accounts)
		return bankResult{perSecond, quantile(took, 0.99), micros(used) / count, float64(attempts.Load()) / count}
	}
}

// bankLoad is one line of the comparison.
type bankLoad struct {
	ratio, what       string
	clients, accounts int
}

func (load bankLoad) compare(t *trial, ours, theirs bank) {
	a, b := inTurns(t, transfers(t, ours, load.clients, load.accounts), transfers(t, theirs, load.clients, load.accounts))
	record := func(what, ratio string, lowerIsBetter bool, quantity func(bankResult) float64) {
		t.record(figure{
			What: load.what + ": " + what, Ratio: ratio, LowerIsBetter: lowerIsBetter,
			Ours: medianOf(a, quantity), Peer: "etcd", Theirs: medianOf(b, quantity),
		})
	}
	record("transfers a second", load.ratio, false, func(p bankResult) float64 { return p.perSecond })
	record("99th percentile, ms", "", true, func(p bankResult) float64 { return p.tail })
	record("CPU µs, clients included", "", true, func(p bankResult) float64 { return p.cpu })
	record("attempts for each", "", true, func(p bankResult) float64 { return p.attempts })
}

func bankSpeed(t *trial) {
	ours, _ := startOurBank(t)
	theirs := startEtcdBank(t)
	for _, load := range []bankLoad{
		{"transfers", "32 clients, 1,000 accounts", bankClients, 1000},
		{"contended", "32 clients, 10 accounts", bankClients, 10},
		{"single", "one client", 1, 1000},
	} {
		load.compare(t, ours, theirs)
	}
}

// slowSyncs returns a wrapper under which each sync of a file takes 5 ms longer. A seccomp
// filter keeps strace out of all other system calls.
func slowSyncs(t *trial) []string {
	const syncs = "fsync,fdatasync"
	strace := rig.Peer(t, "strace", "--daemonize", "--follow-forks", "--seccomp-bpf", "--output=/dev/null",
		"--trace="+syncs, "--inject="+syncs+":delay_exit=5ms")
	return slices.Concat([]string{"env"}, strace.Env, strace.Args)
}

func slowDiskSpeed(t *trial) {
	ours, _ := startOurBank(t, slowSyncs(t)...)
	theirs := startEtcdBank(t, slowSyncs(t)...)
	for _, load := range []bankLoad{
		{"slow_disk", "5 ms syncs, 32 clients, 1,000 accounts", bankClients, 1000},
		{"", "5 ms syncs, 32 clients, 10 accounts", bankClients, 10},
		{"", "5 ms syncs, one client", 1, 1000},
	} {
		load.compare(t, ours, theirs)
	}
}
