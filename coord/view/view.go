package view

import (
	"slices"
	"time"

	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/coord/settings"
)

// Epoch numbers the views, from 1. It only grows, across all restarts.
type Epoch uint64

// Algorithm names a way to grant locks.
type Algorithm = settings.LockAlgorithm

// The algorithms.
const (
	Majority       = settings.Majority
	Central        = settings.Central
	RicartAgrawala = settings.RicartAgrawala
	TokenRing      = settings.TokenRing
)

// DefaultLease is the lease of a node whose Config names none.
const DefaultLease = settings.DefaultLease

// Config is one node's settings. The zero value has the defaults.
type Config = settings.Locks

// Member is one run of one node.
type Member struct {
	Name        string           `cbor:"1,keyasint"`
	Incarnation mesh.Incarnation `cbor:"2,keyasint"`
	Rank        int              `cbor:"3,keyasint"`
	Lease       time.Duration    `cbor:"4,keyasint"`
}

func (m Member) compare(other Member) int {
	return mesh.Member{Name: m.Name, Rank: m.Rank}.Compare(mesh.Member{Name: other.Name, Rank: other.Rank})
}

// View is the same on every node that has its epoch. It must not be changed.
type View struct {
	Epoch Epoch `cbor:"1,keyasint"`
	// Members are in rising order of rank.
	Members []Member `cbor:"2,keyasint"`
	// Voters are in order of name. Some may not be members at the moment.
	Voters    []string  `cbor:"3,keyasint"`
	Algorithm Algorithm `cbor:"4,keyasint"`
}

// Member returns the member with the given name.
func (v View) Member(name string) (Member, bool) {
	if i := slices.IndexFunc(v.Members, func(m Member) bool { return m.Name == name }); i >= 0 {
		return v.Members[i], true
	}
	return Member{}, false
}

// Highest names the member of the highest rank, who grants under Central. It is
// "" in a view without members.
func (v View) Highest() string {
	if len(v.Members) == 0 {
		return ""
	}
	return v.Members[len(v.Members)-1].Name
}

func (v View) has(m Member) bool {
	found, ok := v.Member(m.Name)
	return ok && found.Incarnation == m.Incarnation
}
