package workspace_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

const (
	manyFiles = "mkdir d; for i in $(seq 400); do echo old $i > d/$i; done; echo old > gone"
	editMany  = "sed -i s/old/new/ d/*; rm gone; mkdir n; echo new > n/file"
	// vmVariable makes the test's program apply the changes that a VM has in the trash.
	vmVariable = "MIRAGE_TEST_APPLY"
)

func TestMain(m *testing.M) {
	if name := os.Getenv(vmVariable); name != "" {
		fmt.Print(errdefs.From(fmt.Errorf("ended: %w", applyKept(name))).Code)
		os.Exit(0)
	}
	os.Exit(m.Run())
}

func applyKept(name string) error {
	home, err := store.Open()
	if err != nil {
		return err
	}
	v, err := home.Find(name)
	if err != nil {
		return err
	}
	w, err := workspace.Open(workspace.Options{Home: home, Record: *v.Workspace, Dir: v.Dir})
	if err != nil {
		return err
	}
	defer w.Close()
	changes, err := w.StoredChanges(home.Items()[0], nil)
	if err != nil {
		return err
	}
	_, err = w.Apply(context.Background(), changes, workspace.ApplyOptions{VM: v})
	return err
}

// applyInChild returns a process that applies the guest's changes. prefix is what runs it.
func (p *pair) applyInChild(prefix ...string) *exec.Cmd {
	p.t.Helper()
	p.keep()
	words := append(prefix, os.Args[0])
	child := exec.CommandContext(p.t.Context(), words[0], words[1:]...)
	child.Env = append(os.Environ(), vmVariable+"="+p.vm.Name)
	return child
}

// killWhen kills an apply as soon as a glob matches. It stops the process for each look, so
// that it cannot run far past that moment.
func (p *pair) killWhen(t *testing.T, glob string) {
	t.Helper()
	child := p.applyInChild()
	rig.Must(t, child.Start())
	for {
		rig.Must(t, child.Process.Signal(syscall.SIGSTOP))
		var status syscall.WaitStatus
		_, err := syscall.Wait4(child.Process.Pid, &status, syscall.WUNTRACED, nil)
		rig.Must(t, err)
		if !status.Stopped() {
			return // It was too quick, and what is checked has to hold all the same.
		}
		if len(rig.Glob(t, glob)) > 0 {
			rig.Must(t, child.Process.Kill())
			_ = child.Wait()
			return
		}
		rig.Must(t, child.Process.Signal(syscall.SIGCONT))
		time.Sleep(200 * time.Microsecond)
	}
}

func TestAKilledApplyIsCompletedOrUndone(t *testing.T) {
	for name, moment := range map[string]func(*pair) string{
		"with only a journal":  func(p *pair) string { return p.home.Dir + "/journals/*" },
		"while it writes":      func(p *pair) string { return p.host + "/.mirage-edit-*/9.new" },
		"while it renames":     func(p *pair) string { return p.host + "/.mirage-edit-*/9.old" },
		"after its last file":  func(p *pair) string { return p.host + "/n/file" },
		"while it moves bases": func(p *pair) string { return p.vm.Dir + "/.partial-*" },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, manyFiles)
			before := readTree(t, p.host)
			p.inGuest(editMany)
			p.killWhen(t, moment(p))
			killed := len(rig.Glob(t, p.home.Dir+"/journals/*"))
			rig.Equal(t, "notices", len(workspace.Recover(t.Context(), p.home)), killed)

			// The folder and the base must agree on which it was.
			want := before
			if p.diff() == "" {
				want = readTree(t, p.guest)
				rig.Equal(t, "the latest item", p.home.Items()[0].Kind, store.AppliedChanges)
			}
			sameTree(t, "the host", readTree(t, p.host), want)
			left := append(rig.Glob(t, p.home.Dir+"/journals/*"), rig.Glob(t, p.host+"/.m*")...)
			rig.Equal(t, "what is left", strings.Join(left, " "), "")
			p.apply()
			sameTree(t, "the host after another apply", readTree(t, p.host), readTree(t, p.guest))
		})
	}
}

// That moment is too short to hit with a kill, so the test puts back what it would leave.
func TestAnApplyThatHasMovedItsBaseIsCompleted(t *testing.T) {
	p := newPair(t, "echo old > a")
	p.inGuest("echo new > a")
	id := p.apply().UndoID
	item := p.home.Items()[0]
	rig.Must(t, os.WriteFile(filepath.Join(item.Content(), "pending"), nil, 0o600))
	rig.Must(t, os.Rename(item.Dir(), filepath.Join(p.home.Dir, "journals", id)))
	p.onHost(fmt.Sprintf("mkdir .mirage-edit-%s; cd .mirage-edit-%[1]s; touch committing; echo old > 0.old", id))

	workspace.Recover(t.Context(), p.home)
	sameTree(t, "the host", readTree(t, p.host), readTree(t, p.guest))
	rig.Equal(t, "the item for an undo", p.home.Items()[0].ID, id)
}

// A server that is running already does not call Recover before each sync.
func TestASyncSettlesAKilledApplyFirst(t *testing.T) {
	p := newPair(t, manyFiles)
	p.inGuest(editMany)
	want := readTree(t, p.guest)
	p.killWhen(t, p.host+"/.mirage-edit-*/9.old")
	p.sync()
	workspace.Recover(t.Context(), p.home)
	p.sync()
	sameTree(t, "the guest", readTree(t, p.guest), want)
}

func TestAKilledApplyCanBeUndoneWithoutItsWorkFolder(t *testing.T) {
	p := newPair(t, manyFiles)
	before := readTree(t, p.host)
	p.inGuest(editMany)
	p.killWhen(t, p.host+"/.mirage-edit-*/9.old")
	p.onHost("rm -rf .mirage-edit-*") // as git clean would
	workspace.Recover(t.Context(), p.home)

	latest := p.home.Items()[0]
	rig.Equal(t, "the latest item", latest.Kind, store.AppliedChanges)
	// The kill may have come while a file had no name, which only force can tell from a deletion.
	rig.Must(t, p.tryUndo(latest.ID, true).err)
	sameTree(t, "the host", readTree(t, p.host), before)
}

func TestAnApplyToAFullDiskChangesNothing(t *testing.T) {
	p := newPair(t, "echo old > a; echo old > gone")
	p.inGuest("echo new > a; rm gone; head -c 2000000 /dev/zero > large")
	listing := filepath.Join(t.TempDir(), "listing")
	// The folder is a small file system, in a mount namespace of the child's own.
	const script = `cp -a "$1" "$1.copy"; mount -t tmpfs -o size=1m tmpfs "$1"; cp -a "$1.copy/." "$1"
		"$3"; cd "$1"; { ls -A; cat a; } > "$2"`
	output, err := p.applyInChild("unshare", "-Urm", "sh", "-ec", script, "sh", p.host, listing).CombinedOutput()
	rig.Must(t, err)
	rig.Equal(t, "the code", api.Code(output), api.CodeNoSpace)
	rig.Equal(t, "the host", strings.Join(strings.Fields(p.onHost("cat "+listing)), " "), "a gone old")
	rig.Equal(t, "the diff", p.diff(), "modified a, deleted gone, added large")
}
