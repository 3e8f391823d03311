package boot

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/mirage/mirage/pkg/internal/textfile"
)

func writeFiles(t *testing.T, root string, files map[string]string) {
	for name, content := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func TestSysctlFilesApplyAsUnderSystemd(t *testing.T) {
	root, kernel := t.TempDir(), t.TempDir()
	writeFiles(t, root, map[string]string{
		"usr/lib/sysctl.d/10-hidden.conf":  "a.hidden = 1",
		"etc/sysctl.d/10-hidden.conf":      "# nothing\n; at all",
		"usr/lib/sysctl.d/20-masked.conf":  "a.masked = 1",
		"etc/sysctl.d/30-early.conf":       "a.order = etc\na.last = d\n-net.conf.lo.filter\n-a.absent = 1",
		"lib/sysctl.d/40-late.conf":        "a.order = lib\nnet.ipv4.ping_group_range = 999 59999",
		"run/sysctl.d/50-named.conf":       "net.conf.eth0/7.filter = own",
		"usr/local/lib/sysctl.d/60-a.conf": "net/conf/*/filter = glob",
		"etc/sysctl.d/70-windows.conf":     "\ufeffa.crlf = 1 2\r\nnonsense\r\n/../outside = 1\r\na.typo=1\r\n",
		"etc/sysctl.d/80-wide.conf":        string(textfile.UTF16LE.Encode([]byte("a.wide=1\r\n"))),
		"etc/sysctl.d/README":              "a.hidden = 2",
		"etc/sysctl.conf":                  "a.last = conf\nnet.ipv4.ip_unprivileged_port_start = 1024",
	})
	if err := os.Symlink(os.DevNull, root+"/etc/sysctl.d/20-masked.conf"); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Mkfifo(root+"/etc/sysctl.d/25-pipe.conf", 0o644); err != nil {
		t.Fatal(err)
	}
	want := map[string]string{
		"a/hidden": "", "a/masked": "", "a/order": "lib", "a/last": "conf", "a/crlf": "1 2", "a/wide": "1",
		"net/conf/lo/filter": "", "net/conf/eth0.7/filter": "own", "net/conf/eth1/filter": "glob",
		pingGroups: "", firstUnprivilegedPort: "1024",
	}
	for path := range want {
		writeFiles(t, kernel, map[string]string{path: ""})
	}

	settings, err := readSysctls(root)
	if err == nil || !strings.Contains(err.Error(), `70-windows.conf: the line "nonsense"`) {
		t.Errorf("reading gave %v", err)
	}
	err = applySysctls(kernel, settings)
	if err == nil || err.Error() != "write "+kernel+"/a/typo: no such file or directory" {
		t.Errorf("applying gave %v", err)
	}
	for path, value := range want {
		if got, _ := os.ReadFile(filepath.Join(kernel, path)); strings.TrimSpace(string(got)) != value {
			t.Errorf("%s is %q, want %q", path, got, value)
		}
	}
}

func FuzzSysctls(f *testing.F) {
	f.Add("-net.conf.*/7.filter = 1\r\n/../a=\n-b\na.//.//.b=1")
	f.Fuzz(func(t *testing.T, text string) {
		settings, _ := parseSysctls(text)
		for _, s := range settings {
			if !strings.HasPrefix(filepath.Join("/proc/sys", s.path)+"/", "/proc/sys/") {
				t.Errorf("%q leads out of the kernel's settings", s.path)
			}
		}
	})
}
