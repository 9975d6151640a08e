package estimate

import "testing"

// TestMain lets tests use the parts of an estimator without calling New.
func TestMain(m *testing.M) {
	fillTables()
	m.Run()
}
