package spareproc

import (
	"runtime"
	"testing"
)

func TestTheSpareLastsUntilItsLastUserHasGone(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	want := func(when string, processors int) {
		t.Helper()
		if got := runtime.GOMAXPROCS(0); got != processors {
			t.Fatalf("%s there are %d processors, want %d", when, got, processors)
		}
	}
	first := Reserve()
	want("before Enable", 1)
	Enable()
	want("with one user", 2)
	second := Reserve()
	first()
	want("with the other user", 2)
	second()
	want("without a user", 1)
	state.usual = 0
}
