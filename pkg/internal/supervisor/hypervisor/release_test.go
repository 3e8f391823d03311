package hypervisor

import "testing"

func TestNewerRelease(t *testing.T) {
	for _, c := range []struct {
		release, than string
		newer         bool
	}{
		{"26.6", "26.5.2", true},
		{"26.10", "26.9", true},
		{"26.5.1", "26.5", true},
		{"26.5.0", "26.5", false},
		{"15.6.1", "26.0", false},
		{"", "26.0", false},
		{"26.0", "", false},
	} {
		if got := NewerRelease(c.release, c.than); got != c.newer {
			t.Errorf("%q newer than %q: got %t", c.release, c.than, got)
		}
	}
}
