package samplelog

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/cristian"
	"github.com/ntpd-lite/ntpd-lite/rtc"
)

const (
	plainHeader = "source,t1,t2,t3,t4,stratum,root_delay,root_dispersion\n"
	plainRow    = "a,1,2,3,4,1,0.5,1e-3\n"
)

var example = Record{
	Source: "odd, \"name\"\nhere",
	Sample: cristian.Sample{
		Sent: -5, Arrived: time.Unix(1_800_000_000, 1), Answered: time.Unix(1_800_000_000, 2), Received: 7,
		Stratum: 2, Leap: rtc.LeapInsert, RootDelay: 1234567, RootDispersion: time.Second,
	},
	Correction: -1500 * time.Millisecond, Offset: -1, Bound: 42, FrequencyPPM: -80.25,
}

func readText(text string) (records []Record, err error) {
	err = Read(strings.NewReader(text), func(r Record) error {
		records = append(records, r)
		return nil
	})
	return records, err
}

func readFiles(t *testing.T, paths ...string) []Record {
	t.Helper()
	var joined []byte
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		joined = append(joined, text...)
	}
	records, err := readText(string(joined))
	require.NoError(t, err)
	return records
}

func writeOne(t *testing.T, path string) error {
	t.Helper()
	w := NewWriter(path)
	defer w.Close()
	return w.Write(example)
}

func TestRecordsComeBackAfterACrash(t *testing.T) {
	path := filepath.Join(t.TempDir(), "samples.csv")
	require.NoError(t, writeOne(t, path))
	whole, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, append(whole, "torn,18000\x00\x00"...), 0o600))
	require.NoError(t, writeOne(t, path))

	records := readFiles(t, path)
	require.Len(t, records, 2)
	assert.NotEqual(t, records[0].Run, records[1].Run)
	records[1].Run = 0
	assert.Equal(t, example, records[1])
}

func TestLogIsBounded(t *testing.T) {
	path := filepath.Join(t.TempDir(), "samples.csv")
	w := NewWriter(path)
	defer w.Close()
	w.limit = 4000
	record := example
	for record.Sent = 1; record.Sent <= 1000; record.Sent++ {
		require.NoError(t, w.Write(record))
	}
	records := readFiles(t, Former(path), path)
	assert.InDelta(t, 40, len(records), 20)
	for i, r := range records {
		require.Equal(t, rtc.Instant(1001-len(records)+i), r.Sent)
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	require.NoError(t, os.WriteFile(path, []byte("precious"), 0o600))
	require.ErrorContains(t, writeOne(t, path), "move it away")
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "precious", string(text))
}

func TestWritingResumesAfterAFailure(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "late")
	w := NewWriter(filepath.Join(dir, "samples.csv"))
	defer w.Close()
	require.Error(t, w.Write(example))
	require.NoError(t, os.Mkdir(dir, 0o700))
	require.NoError(t, w.Write(example))
}

func TestLogAsPeopleSaveIt(t *testing.T) {
	want, err := readText(plainHeader + plainRow)
	require.NoError(t, err)
	require.Len(t, want, 1)
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(plainHeader+"\n \n"+plainRow+",,,\n", "\n", "\r\n"),
		strings.ToUpper(plainHeader) + "\"a\", 1 ,\t2,3,4,1,0.5,0.001",
		"note,root_dispersion,root_delay,stratum,t4,t3,t2,t1,source\nx,0.001,0.5,1,4,3,2,1,a\n",
	} {
		got, err := readText(text)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestBadLogsAreExplained(t *testing.T) {
	for _, c := range [][2]string{
		{"", "is empty"},
		{"\x1f\x8b\x08\x00", "is compressed"},
		{plainRow, "line 1: the header has no column source"},
		{"t1," + plainHeader, "names t1 twice"},
		{plainHeader + "\na,1,2,3\n", "line 3: has 4 fields, and the header 8"},
		{plainHeader + "a,1.8e18,2,3,4,1,0,0\n", `line 2: t1 "1.8e18" is not a time in whole nanoseconds`},
		{plainHeader + "a,1,2,3,4,17,0,0\n", "from 0 to 16"},
		{plainHeader + "a,1,2,3,4,1,NaN,0\n", "root_delay"},
		{plainHeader + "a,1,2,3,4,1,0,-1\n", "root_dispersion"},
		{"version," + plainHeader + "2," + plainRow, `version "2" is not 1`},
		{plainHeader + `"` + strings.Repeat("x\n", maxLineLength), "longer than 64 KiB"},
	} {
		_, err := readText(c[0])
		assert.ErrorContains(t, err, c[1])
	}
}

func FuzzRead(f *testing.F) {
	f.Add(plainHeader + plainRow)
	f.Add(headerOf(columns) + "\na,1,2,3,4,1,0,0,1,7,-1.5,0,0,80,1\n")
	f.Fuzz(func(t *testing.T, text string) {
		records, _ := readText(text)
		for _, r := range records {
			require.NotEmpty(t, r.Source)
			require.GreaterOrEqual(t, min(r.RootDelay, r.RootDispersion, r.Bound), time.Duration(0))
		}
	})
}
