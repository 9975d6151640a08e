package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzChronydOptions(f *testing.F) {
	f.Add("-dd|-F1|-u|_chrony|-f|chrony.conf|-l|log|-L|-1")
	f.Add("-xQ|-t|99999999999|server a iburst|--|-4")
	f.Fuzz(func(t *testing.T, words string) {
		args := strings.Split(words, "|")
		o, err := parseChronydOptions(args)
		if err != nil {
			require.ErrorContains(t, err, "chronyd --help")
			return
		}
		require.Subset(t, args, o.directives)
		require.True(t, o.timeout == nil || *o.timeout >= 0)
		for _, path := range []string{o.file, o.logFile} {
			require.True(t, path == "" || filepath.IsAbs(path), path)
		}
	})
}
