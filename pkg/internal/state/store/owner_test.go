package store

import (
	"strings"
	"testing"
)

func TestNoHintLocksAnOwnerOut(t *testing.T) {
	for _, c := range []struct {
		owner, user int
		want        string
	}{
		{1000, 0, "Run it without sudo."},
		{1000, 1001, "Run it as that user"},
		{0, 1000, "If sudo left it so, run `sudo chown -R 1000 \"/home\"`"},
	} {
		got := Home{Dir: "/home"}.hintForOwner(c.owner, c.user)
		if !strings.HasPrefix(got, c.want) || strings.Contains(got, "chown") != (c.owner == 0) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
