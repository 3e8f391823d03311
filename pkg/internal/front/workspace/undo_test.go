package workspace_test

import (
	"fmt"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/tests/rig"
)

func TestAnUndoAfterASyncLeavesTheGuestItsEdits(t *testing.T) {
	for _, c := range []struct{ name, guest, host, diff string }{
		{"an edit", "sed -i 2s/$/g/ a", "sed -i 19s/$/h/ a", "modified a"},
		{"a rename", "sed -i 2s/$/g/ a; mv a n", "sed -i 19s/$/h/ n", "renamed a n"},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := newPair(t, numbered)
			p.inGuest(c.guest)
			applied := p.apply()
			p.onHost(c.host)
			p.sync()
			both := readTree(t, p.guest)

			rig.Must(t, p.tryUndo(applied.UndoID, false).err)
			rig.Equal(t, "the host's edits", p.onHost("grep '[gh]' a"), "19h\n")
			rig.Equal(t, "the diff", p.diff(), c.diff)
			p.sync()
			sameTree(t, "the guest after another sync", readTree(t, p.guest), both)
		})
	}
}

func TestEitherNameUndoesARename(t *testing.T) {
	for _, name := range []string{"a", "n"} {
		p := newPair(t, numbered)
		p.inGuest("mv a n; echo g >> b")
		undone := p.tryUndo(p.apply().UndoID, false, name)
		rig.Must(t, undone.err)
		rig.Equal(t, "the undo of "+name, undone.files, "renamed n a")
		rig.Equal(t, "the diff", p.diff(), "renamed a n")
	}
}

func TestAnUndoLeavesANewKeyWhereItIs(t *testing.T) {
	for _, guest := range []string{"mv a .env", "echo KEY= > .env"} {
		p := newPair(t, numbered)
		p.inGuest(guest + "; echo g >> b")
		applied := p.apply()
		p.onHost("echo KEY=secret >> .env")

		undone := p.tryUndo(applied.UndoID, true)
		rig.Must(t, undone.err)
		rig.Equal(t, "what was undone", undone.files, "modified b")
		rig.Contains(t, fmt.Sprint(undone.Skipped), "credential")
		rig.Equal(t, "the files with the key", p.onHost("grep -rl secret ."), "./.env\n")

		// The rest of the apply can still be undone.
		p.onHost("sed -i /secret/d .env")
		rig.Must(t, p.tryUndo(applied.UndoID, false).err)
		rig.Equal(t, "the host", readTree(t, p.host).paths(), "a b bin link")
	}
}

func TestAnUndoCarriesNoEditIntoAProtectedFile(t *testing.T) {
	p := newPair(t, "seq 20 > .envrc")
	p.inGuest("mv .envrc notes")
	moved := p.tryApply(t.Context(), workspace.ApplyOptions{Writable: []string{".envrc"}})
	rig.Must(t, moved.err)
	p.inGuest("echo planted >> notes")
	p.apply()

	rig.Must(t, p.tryUndo(moved.UndoID, true).err)
	rig.Equal(t, "the last line", p.onHost("tail -n1 .envrc"), "20\n")
}

func TestAnUndoTakesThePlaceOfItsApplyInTheTrash(t *testing.T) {
	p := newPair(t, numbered)
	p.inGuest("echo g >> a")
	undone := p.tryUndo(p.apply().UndoID, false)
	items := p.home.Items()
	rig.Equal(t, "the items", len(items), 1)
	rig.Equal(t, "the one that is left", items[0].ID, undone.UndoID)
}
