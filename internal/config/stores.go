package config

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/budget"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/coord/settings"
)

func readStore(c *Config, l *line) {
	p := Store{Name: l.word("the name")}
	for first := true; l.ok() && (first || l.more()); first = false {
		p.Nodes = append(p.Nodes, l.word("a node"))
	}
	i := slices.IndexFunc(c.Mesh.Stores, func(other Store) bool { return strings.EqualFold(other.Name, p.Name) })
	switch {
	case !l.ok():
	case mesh.CheckName(p.Name) != nil:
		l.misusef("%s is not a store's name: use up to 63 letters, digits, '_', '.' and '-'", quote(p.Name))
	case strings.EqualFold(p.Name, api.MainStore):
		l.failf("the store %s lives on the voters; move it with 'timesync voters'", api.MainStore)
	case len(p.Nodes) > settings.MaxVoters:
		l.failf("a store lives on at most %d nodes", settings.MaxVoters)
	case i >= 0 && c.Mesh.Stores[i].Name == p.Name && slices.Equal(c.Mesh.Stores[i].Nodes, p.Nodes):
	case i >= 0:
		l.failf("there is already a store named %s", c.Mesh.Stores[i].Name)
	case len(c.Mesh.Stores) == settings.MaxStores:
		l.failf("a mesh has at most %d further stores", settings.MaxStores)
	default:
		c.Mesh.Stores = append(c.Mesh.Stores, p)
		l.loader.places["store "+p.Name] = l.place
	}
}

// finishStores checks the nodes of each store, and spells them as their node lines do.
// That has to wait, because a node line may come after the store line.
func finishStores(c *Config, ld *loader) {
	members := c.Mesh.Members
	if len(members) == 0 {
		return
	}
	for i, p := range c.Mesh.Stores {
		for j, name := range p.Nodes {
			if at := slices.IndexFunc(members, func(m mesh.Member) bool { return strings.EqualFold(m.Name, name) }); at >= 0 {
				p.Nodes[j] = members[at].Name
			} else {
				ld.failf(ld.places["store "+p.Name], "the store %s is to live on %s, and no node line has that name", p.Name, quote(name))
			}
		}
		c.Mesh.Stores[i].Nodes = slices.Compact(slices.Sorted(slices.Values(p.Nodes)))
	}
}

func storeFacts(c *Config) (facts []Fact) {
	if len(c.Mesh.Members) == 0 {
		return nil
	}
	for _, p := range c.Mesh.Stores {
		where := phrase{p.Name + " lives on " + strings.Join(p.Nodes, " ")}
		where.addIf(len(p.Nodes) < 3, "and stops when any of those is down")
		facts = append(facts, where.fact("store"))
	}
	return facts
}

// sizePattern is a number with an optional unit. As in systemd's MemoryMax, units are powers of 1024.
var sizePattern = pattern(`^([0-9]+(?:\.[0-9]+)?)(?:([kmgt])i?)?b?$`)

// parseSize reads a number of bytes, such as 1048576, 512M or 1.5GiB.
func parseSize(word string) (bytes int64, ok bool) {
	parts := sizePattern().FindStringSubmatch(strings.ToLower(word))
	if parts == nil {
		return 0, false
	}
	size, err := strconv.ParseFloat(parts[1], 64)
	if unit := parts[2]; unit != "" {
		size = math.Ldexp(size, 10*(1+strings.Index("kmgt", unit)))
	}
	if err != nil || size > 1<<60 {
		return 0, false
	}
	return int64(size), true
}

func readMemory(c *Config, l *line) {
	word := l.word("the limit")
	limit, ok := parseSize(word)
	switch {
	case !l.ok():
	case !ok:
		l.misusef("%s is not a size: give bytes, or a number with K, M, G or T, such as 512M", quote(word))
	case limit < budget.MinLimit:
		l.misusef("the mesh needs at least %dM, and %s is less", budget.MinLimit>>20, quote(word))
	default:
		c.Mesh.Memory = limit
	}
}

func memoryFacts(c *Config) []Fact {
	if len(c.Mesh.Members) == 0 || c.Mesh.Memory == 0 {
		return nil
	}
	return []Fact{factf("memory", "the mesh uses at most %s, of which %s for stores",
		budget.Format(c.Mesh.Memory), budget.Format(budget.ForStores(c.Mesh.Memory)))}
}
