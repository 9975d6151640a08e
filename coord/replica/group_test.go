package replica_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/coord/replica"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/sim/cluster"
)

func term(h *host) uint64 {
	term, _ := h.Services.groups[0].Leading()
	return term
}

func TestIdleGroupIsSilent(t *testing.T) {
	w := settled(t, 5)
	messages := w.messages
	syncs := w.disks[0].Syncs
	w.Run(time.Minute)
	require.Equal(t, messages, w.messages)
	require.Equal(t, syncs, w.disks[0].Syncs)
}

func TestCommitCostsOneSyncAndIsShared(t *testing.T) {
	w := settled(t, 3)
	leader := w.leader()
	syncs := w.disks[leader.Index].Syncs + w.disks[w.others(leader)[0].Index].Syncs
	count := func() int {
		w.Run(time.Second)
		before := syncs
		syncs = w.disks[leader.Index].Syncs + w.disks[w.others(leader)[0].Index].Syncs
		return syncs - before
	}
	for range 10 {
		w.commit(1)
		require.Equal(t, 2, count(), "one on the leader, one on the follower")
	}
	leader.Do(func() {
		for range 100 {
			leader.Services.groups[0].Propose(make([]byte, 8), nil)
		}
	})
	require.Equal(t, 2, count())
	w.read(leader, 0)
	require.Zero(t, count())
}

func TestOnlyTheLeaderTakesCalls(t *testing.T) {
	w := settled(t, 4, "n1", "n2", "n3")
	leader := w.leader()
	for _, h := range w.others(leader) {
		require.Equal(t, leader.Name, h.Services.groups[0].Leader())
		require.ErrorIs(t, w.try(h), replica.ErrNotLeader)
	}
	var err error
	leader.Do(func() {
		leader.Services.groups[0].Propose(make([]byte, replica.MaxProposal+1), func(_ any, e error) { err = e })
	})
	require.ErrorIs(t, err, api.Invalid)
}

func TestNoBlameWhileLinksComeUp(t *testing.T) {
	w := settled(t, 3)
	for _, h := range w.Hosts {
		h.Kill()
	}
	h := w.Hosts[0]
	h.Start()
	w.Run(500 * time.Millisecond)
	require.NoError(t, h.Services.groups[0].Err())
	w.Run(time.Second)
	require.ErrorContains(t, h.Services.groups[0].Err(), "1 of 3 reachable, 2 needed (n1 is down; n2 is down)")
}

func TestFailover(t *testing.T) {
	for seed := range *seeds {
		w := newWorld(t, seed, 3+2*int(seed%2))
		w.commit(3)
		w.Run(w.Between(time.Second, 2*time.Second))
		w.leader().Kill()
		w.eventually(400*time.Millisecond, "a new leader", func() bool { return w.leading(0) != nil })
	}
}

func TestALeaderThatFallsSilentAtWorkIsReplacedWithoutTheWaitForAHeartbeat(t *testing.T) {
	for seed := range *seeds {
		w := newWorld(t, seed, 3)
		w.Run(w.Between(time.Second, 2*time.Second))
		w.commit(3)
		w.leader().PowerOff()
		w.eventually(620*time.Millisecond, "a new leader", func() bool { return w.leading(0) != nil })
	}
}

func TestALeaderAtWorkOutlastsStallsOfUnderHalfASecond(t *testing.T) {
	w := settled(t, 3)
	leader := w.leader()
	before := term(leader)
	for range 100 {
		w.commit(3)
		w.Run(w.Between(0, 300*time.Millisecond))
		leader.Pause()
		w.Run(480 * time.Millisecond)
		leader.Resume()
		w.Run(50 * time.Millisecond)
	}
	require.Equal(t, before, term(w.leader()))
}

func TestElectionOutlastsSlowDisks(t *testing.T) {
	w := settled(t, 5)
	for _, h := range w.Hosts {
		h.WorkTime = 400 * time.Millisecond
	}
	w.leader().Kill()
	w.eventually(20*time.Second, "a new leader", func() bool { return w.leading(0) != nil })
}

func TestStalledLeaderHandsOver(t *testing.T) {
	w := settled(t, 3)
	stalled := w.leader()
	stalled.WorkTime = time.Hour
	w.propose(stalled, 0)
	w.eventually(3*time.Second, "another leads", func() bool { return w.leading(0) != nil && w.leading(0) != stalled })
	w.commit(3)
}

func TestOneBrokenLinkKeepsTheLeader(t *testing.T) {
	w := settled(t, 3)
	leader := w.leader()
	before := term(leader)
	w.Cut(leader.Index, w.others(leader)[0].Index)
	for range 30 {
		w.Run(time.Second)
		require.NoError(t, w.try(leader))
	}
	require.Equal(t, before, term(leader))
}

func TestLeaderWithoutQuorum(t *testing.T) {
	for name, cut := range map[string]func(w *world, leader *host, others []*host){
		"hears nothing": func(w *world, leader *host, others []*host) {
			for _, h := range others {
				w.CutOneWay(h.Index, leader.Index)
			}
		},
		"reaches one": func(w *world, leader *host, others []*host) {
			w.Partition(others[3].Index)
			w.Cut(leader.Index, others[1].Index)
			w.Cut(leader.Index, others[2].Index)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := settled(t, 5)
			leader := w.leader()
			cut(w, leader, w.others(leader))
			w.Run(2 * time.Second)
			require.Zero(t, term(leader))
			require.NotNil(t, w.leading(0))
			w.commit(1)
		})
	}
}

func TestFlappingFollower(t *testing.T) {
	w := settled(t, 3)
	leader := w.leader()
	before := term(leader)
	for range 10 {
		w.Partition(w.others(leader)[0].Index)
		w.Run(10 * time.Second)
		w.Heal()
		w.Run(3 * time.Second)
	}
	require.Equal(t, before, term(leader))
}

func TestTwoVotersFailAtOnceWhenPartitioned(t *testing.T) {
	w := settled(t, 2)
	w.Cut(0, 1)
	w.Run(time.Second)
	for _, h := range w.Hosts {
		start := w.Now()
		err := w.try(h)
		require.ErrorIs(t, err, api.Unavailable)
		require.ErrorContains(t, err, "1 of 2 reachable, 2 needed")
		require.Equal(t, start, w.Now(), "it fails at once")
	}
	w.Heal()
	w.commit(1)
}

func TestWipedVoter(t *testing.T) {
	w := settled(t, 3)
	a := w.leader()
	b := w.others(a)[0]
	c := w.others(a)[1]
	c.Kill()
	w.commit(1)
	w.wipe(b)
	a.Kill()
	b.Start()
	c.Start()
	w.Run(time.Minute)
	require.Nil(t, w.leading(0))
	require.ErrorContains(t, w.try(b), b.Name+" lost its state, and has no vote until it has caught up")
	require.NotContains(t, c.Services.groups[0].Voters(), b.Name)

	a.Start()
	w.converge()
	a.Kill()
	w.commit(1)
}

func TestFoundingTakesEveryVoter(t *testing.T) {
	w := newWorld(t, 1, 3)
	w.Hosts[0].Kill()
	w.Run(time.Minute)
	require.ErrorContains(t, w.try(w.Hosts[2]), "not founded yet, which takes all its voters: 2 of 3 reachable, 3 needed (n0 is down)")

	w.Hosts[0].Config.Members = append(slices.Clone(w.Hosts[0].Config.Members), cluster.Member(7))
	w.Hosts[0].Start()
	w.Run(time.Minute)
	require.ErrorContains(t, w.try(w.Hosts[2]), "n0 has other node lines")

	w.Hosts[0].Config.Members = w.Hosts[1].Config.Members
	w.Hosts[0].Reload()
	w.commit(1)
}

func TestCloneUnderAnotherNameHasNoVote(t *testing.T) {
	w := settled(t, 3)
	w.disks[3] = w.disks[0].Clone()
	clone := w.Add(mesh.Config{Name: "n3", Members: append(slices.Clone(w.Hosts[0].Config.Members), cluster.Member(3))})
	clone.Start()
	w.commit(3)
	w.Hosts[0].Kill()
	w.Hosts[1].Kill()
	w.Run(time.Minute)
	require.Equal(t, replica.Renamed, clone.Services.groups[0].Aside())
	require.ErrorContains(t, w.try(w.Hosts[2]), "1 of 3 reachable")
}

func TestOldImageGivesUpItsVote(t *testing.T) {
	w := settled(t, 3)
	h := w.others(w.leader())[0]
	image := w.disks[h.Index].Clone()
	w.commit(5)
	w.Run(time.Second)
	h.Kill()
	w.disks[h.Index] = image
	h.Start()
	w.eventually(5*time.Second, "it has no vote", func() bool { return len(w.leader().Services.groups[0].Voters()) == 2 })
	w.converge()
}

func TestChangeInsidePartition(t *testing.T) {
	w := settled(t, 5)
	leader := w.leader()
	w.Partition(leader.Index)
	leader.Do(func() { leader.Services.groups[0].Place([]string{leader.Name}) })
	w.Run(10 * time.Second)
	require.ErrorContains(t, w.try(leader), "1 of 5 reachable, 3 needed")
	w.commit(3)
	w.place(w.placement...)
	w.Heal()
	w.converge()
}

func TestVotersMove(t *testing.T) {
	w := settled(t, 6, "n0", "n1", "n2")
	stop := w.load(20 * time.Millisecond)
	defer stop()
	for _, voters := range [][]string{{"n3", "n4", "n5"}, {"n0"}, {"n1", "n2"}, {"n0", "n1", "n2", "n3", "n4"}} {
		w.place(voters...)
		w.converge()
	}
}

func TestReadsOutliveTheSecondVoter(t *testing.T) {
	w := settled(t, 2)
	stop := w.load(20 * time.Microsecond)
	w.place(w.leader().Name)
	w.Run(20 * time.Millisecond)
	stop()
	w.requireAnswers()
}

func TestRefound(t *testing.T) {
	w := settled(t, 3)
	survivor := w.Hosts[0]
	for _, h := range w.others(survivor) {
		h.Kill()
	}
	survivor.Do(func() {
		survivor.Services.host.Refound(survivor.Services.groups[:], func(err error) { require.NoError(t, err) })
	})
	w.commit(1)

	w.Hosts[1].Start()
	w.Run(5 * time.Second)
	require.Equal(t, []string{"n0"}, survivor.Services.groups[0].Voters(), "an old replica is ignored")
	for _, h := range w.others(survivor) {
		w.wipe(h)
		h.Start()
	}
	w.converge()
}

func TestStorms(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(t, seed, []int{1, 3, 3, 5, 5}[seed%5])
			stop := w.load(20 * time.Millisecond)
			w.Run(w.Between(0, time.Second))
			for range 6 {
				h := w.Hosts[w.Rand.IntN(len(w.Hosts))]
				h.WorkTime = w.Between(0, 30*time.Millisecond)
				switch w.Rand.IntN(5) {
				case 0:
					w.disks[h.Index].Capacity = 1
				case 1:
					var voters []string
					for _, i := range w.Rand.Perm(len(w.Hosts))[:1+w.Rand.IntN(len(w.Hosts))] {
						voters = append(voters, w.Hosts[i].Name)
					}
					w.place(slices.Sorted(slices.Values(voters))...)
				}
				w.Storm(4*time.Second, time.Second)
				w.disks[h.Index].Capacity = 0
			}
			w.Calm()
			w.Run(15 * time.Second)
			stop()
			w.requireAnswers()
			w.commit(1)
			w.converge()
		})
	}
}

func TestStormsWithWipedVoters(t *testing.T) {
	for seed := range *seeds / 3 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(t, seed, 3+2*int(seed%2))
			for range 3 {
				w.converge()
				stop := w.load(30 * time.Millisecond)
				w.Storm(2*time.Second, time.Second)
				h := w.Hosts[w.Rand.IntN(len(w.Hosts))]
				w.wipe(h)
				h.WorkTime = w.Between(0, 100*time.Millisecond)
				h.Start()
				w.Storm(4*time.Second, 500*time.Millisecond)
				stop()
				w.Calm()
				w.Run(15 * time.Second)
			}
			w.converge()
		})
	}
}

// A disk that does not keep what it synced must show, or the storms prove nothing.
func TestCheckCatchesLostWrites(t *testing.T) {
	w := settled(t, 1)
	image := w.disks[0].Clone()
	w.commit(1)
	w.Hosts[0].Kill()
	w.disks[0] = image
	w.Hosts[0].Start()
	w.commit(1)
	require.True(t, w.diverged)
}
