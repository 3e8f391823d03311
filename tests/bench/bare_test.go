//go:build bench

package bench

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

// bareGuest is QEMU by itself, with Mirage's kernel and the bareinit program.
type bareGuest struct {
	t                          *testing.T
	kernel, initrd, ram, state string
}

// newBareGuest takes its kernel, modules and shell from a home.
func newBareGuest(t *testing.T, h *rig.Home) bareGuest {
	shell := h.Run("run", "--", "cat /bin/busybox")
	var boot struct {
		Files struct{ Kernel, Initrd string }
	}
	record, err := os.ReadFile(h.Path("boot/amd64/bundle.json"))
	rig.Must(t, err)
	rig.Must(t, json.Unmarshal(record, &boot))

	dir := t.TempDir()
	root := filepath.Join(dir, "root")
	rig.Must(t, os.MkdirAll(root+"/dev", 0o755))
	rig.Must(t, os.WriteFile(root+"/sh", []byte(shell), 0o755))
	script := exec.CommandContext(t.Context(), "sh", "-ec", `
		CGO_ENABLED=0 go build -ldflags '-s -w' -o "$1/init" ./bareinit
		cd "$1"; cpio -id --quiet 'modules/*' < "$2"
		grep virtio modules/order | grep -v -e blk -e net > order; mv order modules/order
		(echo init; echo sh; echo dev; echo modules; echo modules/order; sed 's,^,modules/,' modules/order) |
			cpio -o -H newc --quiet > ../initrd`,
		"sh", root, h.Path("boot/amd64", boot.Files.Initrd))
	if output, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return bareGuest{t, h.Path("boot/amd64", boot.Files.Kernel), dir + "/initrd", dir + "/ram", dir + "/state"}
}

type bareRun struct {
	t         *testing.T
	cmd       *exec.Cmd
	port, qmp *os.File
	replies   *bufio.Reader
}

// start runs QEMU with its port, its monitor and the state file as descriptors 3 to 5.
func (g bareGuest) start(memory string, args ...string) *bareRun {
	pair := func() (ours, theirs *os.File) {
		fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
		rig.Must(g.t, err)
		return os.NewFile(uintptr(fds[0]), ""), os.NewFile(uintptr(fds[1]), "")
	}
	state, err := os.OpenFile(g.state, os.O_RDWR|os.O_CREATE, 0o600)
	rig.Must(g.t, err)
	port, theirPort := pair()
	qmp, theirQMP := pair()
	cpu, kernelOptions := "max,erms=off", "quiet mitigations=off cryptomgr.notests no_timer_check"
	if rig.Accelerator() == "kvm" {
		cpu, kernelOptions = "host", "quiet"
	}
	cmd := exec.CommandContext(g.t.Context(), "qemu-system-x86_64", append([]string{
		"-nodefaults", "-display", "none", "-accel", rig.Accelerator(), "-cpu", cpu, "-m", "512",
		"-M", "q35,memory-backend=ram", "-object", memory + ",id=ram,size=512M",
		"-kernel", g.kernel, "-initrd", g.initrd, "-append", kernelOptions,
		"-device", "virtio-serial-pci", "-chardev", "socket,id=port,fd=3", "-device", "virtserialport,chardev=port",
		"-chardev", "socket,id=qmp,fd=4", "-qmp", "chardev:qmp",
	}, args...)...)
	cmd.ExtraFiles, cmd.Stderr = []*os.File{theirPort, theirQMP, state}, os.Stderr
	rig.Must(g.t, cmd.Start())
	for _, file := range cmd.ExtraFiles {
		rig.Must(g.t, file.Close())
	}
	return &bareRun{g.t, cmd, port, qmp, bufio.NewReader(qmp)}
}

func (r *bareRun) await() {
	_, err := r.port.Read(make([]byte, 1))
	rig.Must(r.t, err)
}

func (r *bareRun) command() {
	_, err := r.port.Write([]byte{1})
	rig.Must(r.t, err)
	r.await()
}

func (r *bareRun) monitor(command, arguments string) string {
	_, err := fmt.Fprintf(r.qmp, `{"execute":%q,"arguments":{%s}}`, command, arguments)
	rig.Must(r.t, err)
	for {
		line, err := r.replies.ReadString('\n')
		rig.Must(r.t, err)
		if strings.HasPrefix(line, `{"error"`) {
			r.t.Fatalf("%s: %s", command, line)
		} else if strings.HasPrefix(line, `{"return"`) {
			return line
		}
	}
}

// migrate runs migrate or migrate-incoming, without the RAM.
func (r *bareRun) migrate(command, uri string) {
	r.monitor("migrate-set-capabilities", `"capabilities":[{"capability":"x-ignore-shared","state":true}]`)
	r.monitor(command, fmt.Sprintf(`"uri":%q`, uri))
	for !strings.Contains(r.monitor("query-migrate", ""), `"completed"`) {
		time.Sleep(500 * time.Microsecond)
	}
}

func (r *bareRun) end() {
	_ = r.cmd.Process.Kill()
	_ = r.cmd.Wait()
	rig.Must(r.t, r.port.Close())
	rig.Must(r.t, r.qmp.Close())
}

// cold is B: from the start of QEMU to the end of the first command.
func (g bareGuest) cold() time.Duration {
	began := time.Now()
	r := g.start("memory-backend-ram")
	defer r.end()
	r.await()
	r.command()
	return time.Since(began)
}

// save boots with the RAM in a file and keeps the rest for restore.
func (g bareGuest) save() {
	r := g.start("memory-backend-file,share=on,mem-path=" + g.ram)
	defer r.end()
	r.await()
	r.command()
	r.monitor("qmp_capabilities", "")
	r.monitor("stop", "")
	r.migrate("migrate", "exec:cat > "+g.state)
}

// restore returns a guest that has run its first command, and R: the time to that.
func (g bareGuest) restore() (*bareRun, time.Duration) {
	began := time.Now()
	r := g.start("memory-backend-file,share=off,mem-path="+g.ram, "-incoming", "defer")
	r.monitor("qmp_capabilities", "")
	r.migrate("migrate-incoming", "fd:5")
	r.monitor("cont", "")
	r.command()
	return r, time.Since(began)
}
