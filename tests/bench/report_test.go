//go:build bench

package bench

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

// row is one figure beside its baseline from the same run. A missed target is
// reported, and fails nothing: timing is no test.
type row struct {
	Measure  string
	Figure   string
	Baseline string
	// Target is empty for a figure that has none.
	Target string
	Met    bool
}

var rows []row

func report(t *testing.T, r row) {
	t.Helper()
	t.Logf("%+v", r)
	rows = append(rows, r)
}

func TestMain(m *testing.M) {
	status := m.Run()
	fmt.Println("\nAccelerator: " + rig.Accelerator() +
		"\n\n| Measure | Figure | Baseline | Target | Met |\n|---|---|---|---|---|")
	for _, r := range rows {
		met := map[bool]string{true: "yes", false: "no"}[r.Met]
		if r.Target == "" {
			met = ""
		}
		fmt.Println("| " + strings.Join([]string{r.Measure, r.Figure, r.Baseline, r.Target, met}, " | ") + " |")
	}
	os.Exit(status)
}

// samples are the durations of one measure.
type samples []time.Duration

// sample times do n times.
func sample(n int, do func()) (s samples) {
	for range n {
		s = append(s, timed(do))
	}
	return s
}

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

func (s samples) percentile(p int) time.Duration {
	return slices.Sorted(slices.Values(s))[min(len(s)*p/100, len(s)-1)]
}

func (s samples) median() time.Duration { return s.percentile(50) }

func (s samples) String() string {
	return fmt.Sprintf("%s (p95 %s)", milliseconds(s.median()), milliseconds(s.percentile(95)))
}

func milliseconds(d time.Duration) string {
	if d < 100*time.Millisecond {
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	}
	return fmt.Sprintf("%d ms", d.Milliseconds())
}

// within reports a time whose target is a multiple of a baseline's median.
func within(t *testing.T, measure string, got samples, baseName string, base samples, factor float64, target string) {
	t.Helper()
	limit := time.Duration(float64(base.median()) * factor)
	report(t, row{
		Measure:  measure,
		Figure:   got.String(),
		Baseline: baseName + " = " + milliseconds(base.median()),
		Target:   "≤ " + target + " = " + milliseconds(limit),
		Met:      got.median() <= limit,
	})
}
