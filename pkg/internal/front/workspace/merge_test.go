package workspace

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/tests/rig"
)

func TestANewSpellingIsFreeWhereCaseIsIgnored(t *testing.T) {
	old := file{Entry: manifest.Entry{Path: "a", Stamp: manifest.Stamp{Inode: 7}}}
	old.Version = manifest.Version{Kind: manifest.Regular, Hash: manifest.Hash{1}}
	rewritten := old.at("A")
	rewritten.Hash = manifest.Hash{2}
	for name, changes := range map[string][]change{
		"renamed":   {{old: old, new: old.at("A")}},
		"rewritten": change{old: old, new: rewritten}.halves(),
	} {
		m := &merger{found: map[string]file{"a": old, "A": old.at("A")}}
		_, err := m.plan(changes)
		rig.Must(t, err)
		rig.Equal(t, "the paths that are "+name, fmt.Sprint(pathsOf(m.steps)), "[A a]")
		rig.Equal(t, "what the new name has to have", m.steps[0].old.Kind, manifest.Absent)
	}
}

func TestAListThatCouldNotBeReadIsNotWritten(t *testing.T) {
	long := absent(strings.Repeat("x", manifest.MaxPathLength))
	var l list
	for range 70_000 {
		l.files = append(l.files, long)
	}
	var packs packSet
	err := packs.writeList(filepath.Join(t.TempDir(), "list"), &l)
	rig.Equal(t, "the limit is exceeded", errdefs.Is(err, api.CodeLimitExceeded), true)
}
