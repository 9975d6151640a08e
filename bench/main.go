// Command bench runs ntpd-lite and a peer in turn, and compares them.
//
//	go run -C bench . TOPIC [-json] [-for DURATION] [-rounds N] [-only PART]
//
// A topic is made of parts, which the table topics lists.
// It is a module of its own, so that the peers' clients stay out of the product.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
)

// clusterSize is the number of our nodes, and of etcd's members, in every comparison.
const clusterSize = 3

// part is one experiment of a topic. It has its own processes, and reports
// through the trial.
type part struct {
	name    string
	measure func(*trial)
}

// topics lists the parts of each topic, in the order in which they run.
var topics = map[string][]part{
	"accuracy": {
		{"relay", compareAccuracy},
	},
	"commands": {
		commandsPart("time", timeOperations),
		commandsPart("chronyc", chronycOperations),
		commandsPart("mesh", meshOperations),
		commandsPart("roles", roleOperations),
		commandsPart("data", dataOperations),
		commandsPart("revisions", revisionOperations),
		commandsPart("recovery", recoveryOperations),
		commandsPart("flows", flowOperations),
		{"programs", programCosts},
	},
	"flow": {
		{"commands", func(t *trial) { flowSpeed(t, true) }},
		{"functions", func(t *trial) { flowSpeed(t, false) }},
		{"scale", flowScale},
	},
	"locks": {
		{"speed", lockSpeed},
		{"release", lockRelease},
		{"algorithms", lockAlgorithms},
		{"scale", lockScale},
		{"command", lockCommand},
		{"command-release", lockCommandRelease},
	},
	"serve": {
		{"nts", compareNTS},
		{"sockets", compareSockets},
		{"memory", compareMemory},
		{"xdp", compareXDP},
		{"xdp-nts", compareNTSThroughXDP},
	},
	"txn": {
		{"bank", bankSpeed},
		{"slow-disk", slowDiskSpeed},
		{"failover", commitFailover},
		{"watch", watchDelivery},
		{"million", millionKeys},
	},
}

// options are the flags that every topic takes.
type options struct {
	json bool
	only string
	// length is how long one side runs in one round.
	length time.Duration
	rounds int
}

func main() {
	topic, opts := parseArguments()
	results := report{Ratios: map[string]float64{}, Versions: map[string]string{}}
	status := 0
	for _, p := range topics[topic] {
		if opts.only != "" && opts.only != p.name {
			continue
		}
		t := &trial{options: opts, name: p.name, report: &results}
		t.run(p.measure)
		if t.failed {
			status = 1
		}
	}
	if len(results.Figures) == 0 {
		fmt.Fprintln(os.Stderr, "bench: nothing was measured")
		os.Exit(1)
	}
	if !opts.json {
		results.print(os.Stdout)
	} else if err := json.NewEncoder(os.Stdout).Encode(results); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		status = 1
	}
	os.Exit(status)
}

// parseArguments takes flags before and after the topic.
func parseArguments() (topic string, opts options) {
	flag.BoolVar(&opts.json, "json", false, `print {"ratios": {…}, "figures": […], "versions": {…}}`)
	flag.StringVar(&opts.only, "only", "", "run only this `part` of the topic")
	flag.DurationVar(&opts.length, "for", time.Second, "length of each side's turn, a minute at most")
	flag.IntVar(&opts.rounds, "rounds", 5, "turns for each side")
	flag.Usage = func() {
		fmt.Fprintf(os.Stderr, "usage: go run -C bench . %s [flags]\n", strings.Join(slices.Sorted(maps.Keys(topics)), "|"))
		flag.PrintDefaults()
	}
	flag.Parse()
	topic = flag.Arg(0)
	if topic != "" {
		_ = flag.CommandLine.Parse(flag.Args()[1:]) // exits on an error
	}
	if topics[topic] == nil || flag.NArg() > 0 || opts.rounds < 1 || opts.length <= 0 || opts.length > time.Minute {
		flag.Usage()
		os.Exit(2)
	}
	return topic, opts
}
