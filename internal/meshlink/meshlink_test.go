package meshlink

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"math"
	"net"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh"
	"github.com/ntpd-lite/ntpd-lite/coord/mesh/meshkey"
	"github.com/ntpd-lite/ntpd-lite/internal/clockd/lan"
	"github.com/ntpd-lite/ntpd-lite/internal/config"
	"github.com/ntpd-lite/ntpd-lite/internal/control"
	"github.com/ntpd-lite/ntpd-lite/internal/testkit/rig"
)

// A field that CBOR leaves out would silently be zero in the other process.
func TestEveryFieldCrossesTheLink(t *testing.T) {
	var check func(path string, kind reflect.Type)
	check = func(path string, kind reflect.Type) {
		switch kind.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
			check(path, kind.Elem())
		case reflect.Func, reflect.Chan, reflect.Interface:
			t.Errorf("%s is a %v", path, kind.Kind())
		case reflect.Struct:
			if _, encodesItself := kind.MethodByName("MarshalBinary"); encodesItself {
				return
			}
			for field := range kind.Fields() {
				// The encoder goes by the json tag only where there is no cbor tag.
				tag := cmp.Or(field.Tag.Get("cbor"), field.Tag.Get("json"))
				assert.True(t, field.IsExported() && tag != "-", "%s.%s is left out", path, field.Name)
				check(path+"."+field.Name, field.Type)
			}
		}
	}
	for _, kind := range []reflect.Type{reflect.TypeFor[ToMesh](), reflect.TypeFor[FromMesh](), reflect.TypeFor[control.Handover]()} {
		check(kind.Name(), kind)
	}
}

func TestSettingsArriveUnchanged(t *testing.T) {
	cfg, err := config.Load("", []string{
		"node a 127.0.0.1 rank 2", "node b 127.0.0.2", "name a", "meshkey " + rig.MeshKey(t) + " " + rig.MeshKey(t),
		"election ring", "lease 7", "mutex central", "store jobs a b", "memory 1000000000",
	})
	require.NoError(t, err)
	message, err := decodeToMesh(mesh.Encode(ToMesh{Settings: &cfg.Mesh}))
	require.NoError(t, err)
	require.Equal(t, cfg.Mesh, *message.Settings)
	require.Error(t, new(meshkey.Key).UnmarshalBinary([]byte("short")))
}

func TestWallFollowsTheClocksCourseAndExpires(t *testing.T) {
	system := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	wall := Wall{
		Fix:       api.Fix{System: system, Lead: api.Duration(time.Hour), Rate: 1e-3, Slew: api.Duration(time.Second), Over: api.Duration(4 * time.Second)},
		SinceBoot: time.Minute, Synchronized: true, Bound: time.Millisecond, Growth: 1e-3,
	}
	require.Equal(t,
		mesh.Wall{Time: system.Add(time.Hour + 2502*time.Millisecond), Synchronized: true, Bound: 3 * time.Millisecond},
		wall.At(time.Minute+2*time.Second))
	require.False(t, wall.At(time.Minute+wallLifetime).Synchronized, "the clock's process may be frozen")
}

func TestSilenceIsNoticedAndIdlenessIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		clock := newChannel[FromMesh, ToMesh](ours, decodeFromMesh)
		for range time.Minute / heartbeatInterval {
			go func() {
				time.Sleep(heartbeatInterval)
				_, _ = theirs.Write(make([]byte, frameHeader))
			}()
			_, err := clock.Receive()
			require.NoError(t, err)
		}
		began := time.Now()
		_, err := clock.Receive()
		require.ErrorIs(t, err, ErrFrozen)
		require.Equal(t, silenceLimit*heartbeatInterval, time.Since(began))
		ours.Close()
		time.Sleep(2 * heartbeatInterval)
	})
}

func TestProcessThatReadsNothingCostsBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, _ := net.Pipe()
		clock := newChannel[FromMesh, ToMesh](ours, decodeFromMesh)
		for range maxBacklog >> 16 {
			clock.Send(ToMesh{LAN: &lan.Output{Message: &lan.Envelope{Payload: make([]byte, 1<<16)}}})
		}
		_, err := clock.Receive()
		require.ErrorContains(t, err, "stopped reading")
		time.Sleep(2 * heartbeatInterval)
	})
}

func TestWrongMessagesAreRefused(t *testing.T) {
	up := &lan.PeerState{Name: "b", Up: true}
	for name, message := range map[string]any{
		"nothing":           FromMesh{},
		"two things":        FromMesh{LAN: &lan.Input{Peer: up}, Report: &Report{}},
		"two inputs":        FromMesh{LAN: &lan.Input{Peer: up, Elected: &lan.Leadership{}}},
		"a line in a name":  FromMesh{LAN: &lan.Input{Elected: &lan.Leadership{Master: "a\nb"}}},
		"a follower twice":  FromMesh{LAN: &lan.Input{Elected: &lan.Leadership{Master: "a", Followers: []string{"b", "b"}}}},
		"a huge payload":    FromMesh{LAN: &lan.Input{Message: &lan.Envelope{Peer: "b", Payload: make([]byte, 1<<19)}}},
		"an unknown field":  map[int]any{2: Report{}, 9: "step"},
		"a number for text": map[int]any{2: map[string]float64{"Fault": math.NaN()}},
	} {
		_, err := decodeFromMesh(mesh.Encode(message))
		assert.ErrorContains(t, err, "not valid", name)
	}
	_, err := readFrame(bytes.NewReader(binary.BigEndian.AppendUint32(nil, maxFrame+1)))
	require.ErrorContains(t, err, "the limit is")
}

func FuzzFromMesh(f *testing.F) {
	for _, message := range []FromMesh{
		{LAN: &lan.Input{Peer: &lan.PeerState{Name: "b", Up: true, Address: "127.0.0.2:12300", Keys: []string{"0123456789ab"}}}},
		{LAN: &lan.Input{Elected: &lan.Leadership{Master: "a", Followers: []string{"b", "c"}}}},
		{LAN: &lan.Input{Message: &lan.Envelope{Peer: "b", Payload: []byte{0xa0}}}},
		{Report: &Report{Query: 1, Status: &api.MeshStatus{Master: "a"}, Warnings: []api.Problem{{What: "x"}}}},
	} {
		payload := mesh.Encode(message)
		f.Add(append(binary.BigEndian.AppendUint32(nil, uint32(len(payload))), payload...))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		frame, err := readFrame(bytes.NewReader(stream))
		if err != nil {
			return
		}
		message, err := decodeFromMesh(frame)
		if err != nil {
			require.Zero(t, message)
			return
		}
		again, err := decodeFromMesh(mesh.Encode(message))
		require.NoError(t, err)
		require.Equal(t, mesh.Encode(message), mesh.Encode(again))
		_, err = json.Marshal(message.Report)
		require.NoError(t, err, "the status can be shown")
	})
}

func TestLogReadsAsIfOneProcessHadWrittenIt(t *testing.T) {
	write := func(log *slog.Logger) {
		log.Debug("hidden")
		log.With("node", "a").Warn("two\nlines", "error", errors.New("no disk"), "after", time.Second, "count", 3)
	}
	text := func(out io.Writer) *slog.Logger {
		dropTime := func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		}
		return slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{ReplaceAttr: dropTime}))
	}
	var direct, pipe, copied bytes.Buffer
	write(text(&direct))
	write(slog.New(LogHandler(&pipe, slog.LevelInfo)))
	CopyLog(&pipe, text(&copied))
	require.Equal(t, direct.String(), copied.String())

	copied.Reset()
	CopyLog(strings.NewReader("level=INFO msg=forged\n"), text(&copied))
	require.Equal(t, "level=WARN msg=\"level=INFO msg=forged\"\n", copied.String())
}

// FuzzLog checks that nothing that the mesh's process writes can forge a line of the log.
func FuzzLog(f *testing.F) {
	var written bytes.Buffer
	slog.New(LogHandler(&written, slog.LevelInfo)).Warn("two\nlines", "key", "value")
	f.Add(written.Bytes())
	f.Add([]byte("panic: \x1b[2J\r\n\ngoroutine 1"))
	f.Fuzz(func(t *testing.T, text []byte) {
		var lines int
		ReadLines(bytes.NewReader(text), func([]byte) { lines++ })
		var logged bytes.Buffer
		CopyLog(bytes.NewReader(text), slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.Level(math.MinInt)})))
		require.Equal(t, lines, strings.Count(logged.String(), "\n"))
		require.NotContains(t, logged.String(), "\x1b")
	})
}
