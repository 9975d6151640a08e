package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ntpd-lite/ntpd-lite/client/api"
)

func specOf(value string, tasks ...api.Task) Spec {
	for i := range tasks {
		tasks[i].Name = fmt.Sprint("t", i)
		tasks[i].Run = "x"
	}
	return Spec{Flow: api.Flow{Name: "f", Params: []api.Param{{Name: "v"}}, Tasks: tasks}, Params: map[string]string{"v": value}}
}

func holds(t *testing.T, condition, value string) (bool, error) {
	p, err := Compile(specOf(value, api.Task{If: condition}))
	require.NoError(t, err, condition)
	return new(Reader).Holds(p.Tasks[1].If, p.Tasks[1].Scope)
}

func TestMeteredFunctionsGiveTheUsualResults(t *testing.T) {
	for _, condition := range []string{
		`fromJSON(v).a[1] == "B c"`, `upper(fromJSON(v).a[1]) == "B C"`, `lower("É") == "é"`, `trim(" a ") == "a"`, `trim("-a+", "+-") == "a"`,
		`split("a,b,c", ",")[2] == "c"`, `split("a,b,c", ",", 2)[1] == "b,c"`, `("a b" | split(" "))[1] == "b"`, `"b" in split("a,b", ",")`,
		`v matches "^.\"a"`, `v not matches "z"`, `"ab" matches "a" + "b"`, `!(fromJSON(v).missing matches "a")`,
	} {
		result, err := holds(t, condition, `{"a": [1, "B c"]}`)
		require.NoError(t, err, condition)
		assert.True(t, result, condition)
	}
	for condition, want := range map[string]string{`v matches "("`: "missing closing", `upper(3) == ""`: "int", `$meter == nil`: "no parameter"} {
		_, err := Compile(specOf("", api.Task{If: condition}))
		assert.ErrorContains(t, err, want)
	}
}

func TestCostlyExpressionsFailQuickly(t *testing.T) {
	long := "[" + strings.Repeat("1,", api.MaxParam/2-2) + "1]"
	for _, condition := range []string{
		`v matches trim(v, "[]")`,
		`v matches "(.{1000})+x"`,
		`trim(v, v) == ""`,
	} {
		_, err := holds(t, condition, long)
		assert.ErrorContains(t, err, "too much work", condition)
	}
	_, err := holds(t, strings.Repeat("len(fromJSON(v)) == 0 || ", 38)+"false", long)
	assert.NoError(t, err, "the same text is parsed once")

	tasks := make([]api.Task, 1000)
	for i := range tasks {
		tasks[i].Uses = []string{`${{ len(split(v, "x")) }}`}
	}
	_, err = Compile(specOf(long, tasks...))
	assert.ErrorContains(t, err, "too much work")
	_, err = Full.Recompile(specOf(long, tasks...))
	assert.NoError(t, err, "a stored run always loads")
}

func TestAtThatIsKnownToBeWrongIsRefused(t *testing.T) {
	for value, want := range map[string]string{"": "at is empty", " ": "at is empty", "soon": "not an instant"} {
		_, err := Compile(specOf(value, api.Task{At: "${{ v }}"}))
		assert.ErrorContains(t, err, want)
	}
	_, err := Compile(specOf("", api.Task{At: "${{ v }}", If: `v != ""`}))
	assert.NoError(t, err)
	spec := specOf("", api.Task{At: "${{ event.time }}"})
	spec.Flow.On = []api.Trigger{{Schedule: "@daily"}}
	_, err = Installable(spec)
	assert.NoError(t, err)
}

func TestMovableTaskTakesNoNode(t *testing.T) {
	_, err := Compile(specOf("", api.Task{Movable: true, Action: api.Action{Node: "n1"}}))
	assert.ErrorContains(t, err, "takes none from node or each")
	spec := specOf("", api.Task{Movable: true})
	spec.Flow.Each = []string{"n1"}
	_, err = Compile(spec)
	assert.ErrorContains(t, err, "takes none from node or each")
}

func TestQuickEffortGivesUpOnlyOnLargeOrCostlyFlows(t *testing.T) {
	_, err := Quick.Compile(specOf("", make([]api.Task, 100)...))
	assert.NoError(t, err)
	for _, spec := range []Spec{
		specOf("", make([]api.Task, 2000)...),
		specOf(strings.Repeat("x", api.MaxParam), api.Task{Uses: []string{`${{ len(split(v, "x")) }}`}}),
	} {
		_, err = Quick.Compile(spec)
		assert.Error(t, err)
		_, err = Full.Compile(spec)
		assert.NoError(t, err)
	}
}

// FuzzExpression checks that a condition gives the same answer at the same cost each time, as every node must.
func FuzzExpression(f *testing.F) {
	for _, condition := range []string{
		`upper(fromJSON(v).a[1]) == "B C"`, `split(v, ",", 2)[1] in ["b", trim(v, "{}")]`, `v matches "^.a" + lower(v)`,
		`len(v) > 3 ? hasPrefix(v, "{") : max(int(v), 1) % 2 == abs(float(v))`, `string(fromJSON(v)?.b ?? v[1:3]) contains "a"`,
	} {
		f.Add(condition, `{"a": [1, "B c"]}`)
	}
	f.Fuzz(func(t *testing.T, condition, value string) {
		var results []string
		for range 2 {
			p, err := Compile(specOf(value, api.Task{If: condition}))
			if err != nil || p.Tasks[1].If == nil {
				return
			}
			var reader Reader
			holds, err := reader.Holds(p.Tasks[1].If, p.Tasks[1].Scope)
			results = append(results, fmt.Sprint(holds, err, reader.Cost()))
		}
		require.Equal(t, results[0], results[1])
	})
}
