package tart

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// In both, the hardware model is "model" and the machine identifier is "id".
const (
	tartMac = `{"version": 1, "os": "darwin", "arch": "arm64", "cpuCount": 4, "cpuCountMin": 2,
		"memorySize": 8589934592, "memorySizeMin": 4294967296, "macAddress": "7a:65:e4:3f:b2:01",
		"display": {"width": 1440, "height": 900, "unit": "pt"}, "hardwareModel": "bW9kZWw=", "ecid": "aWQ="}`
	lumeMac = `{"os": "macOS", "cpuCount": 4, "memorySize": 8589934592, "diskSize": 53687091200, "display": "1440x900",
		"hardwareModel": "bW9kZWw=", "machineIdentifier": "aWQ=", "networkMode": "bridged:en0"}`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, code api.Code, text string) {
	t.Helper()
	if !errdefs.Is(err, code) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %s with %q", err, code, text)
	}
}

func TestBothDialectsAreRead(t *testing.T) {
	mac := vm.Hardware{
		OS: api.MacOS, Arch: api.ARM64, Boot: vm.BootMacOS, CPUs: 4, MemoryMB: 8192, DiskMB: 47684,
		Display: vm.Display{Width: 1440, Height: 900},
	}
	identity := vm.Identity{Model: []byte("model"), Machine: []byte("id")}
	linux := vm.Hardware{
		OS:      api.Linux,
		Arch:    api.ARM64,
		Boot:    vm.BootEFI,
		DiskMB:  47684,
		Display: vm.Display{Width: 1024, Height: 768},
	}
	for config, want := range map[string]vm.Bundle{
		tartMac: {Config: vm.Config{Hardware: mac, Mac: vm.Mac{MinCPUs: 2, MinMemoryMB: 4096}}, Identity: identity},
		lumeMac: {Config: vm.Config{Hardware: mac}, Identity: identity},

		`{"os": "linux", "display": "10x10"}`:              {Config: vm.Config{Hardware: linux}},
		`{"os": "linux", "display": null, "ecid": "aWQ="}`: {Config: vm.Config{Hardware: linux}},
	} {
		want.Config.AgentPending = true
		got, err := Describe([]byte(config), 50e9)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s\ngave %+v, %v\nwant %+v", config, got, err, want)
		}
	}
}

func TestConfigurationsThatAreRefused(t *testing.T) {
	for _, c := range []struct {
		config   string
		diskSize int64
		code     api.Code
		text     string
	}{
		{`{"os": "linux"`, 512, api.CodeCorrupt, "malformed"},
		{`{}`, 512, api.CodeCorrupt, "hardwareModel"},
		{`{"version": 2}`, 512, api.CodeUnsupported, "version 2"},
		{`{"os": "linux", "diskFormat": "asif"}`, 512, api.CodeUnsupported, `"asif"`},
		{`{"os": "windows\u001b"}`, 512, api.CodeUnsupported, `"windows\x1b"`},
		{`{"os": "linux", "arch": "riscv64"}`, 512, api.CodeCorrupt, "architecture"},
		{`{"os": "linux", "cpuCountMin": -1}`, 512, api.CodeCorrupt, "CPUs"},
		{`{"os": "linux", "memorySize": 9223372036854775807}`, 512, api.CodeCorrupt, "memory"},
		{`{"os": "linux"}`, 513, api.CodeCorrupt, "sectors"},
		{`{"os": "linux"}`, 0, api.CodeCorrupt, "sectors"},
		{`{"os": "linux"}`, 2 * MaxDiskSize, api.CodeLimitExceeded, "8 TiB"},
	} {
		_, err := Describe([]byte(c.config), c.diskSize)
		wantError(t, err, c.code, c.text)
	}
}

func FuzzDescribe(f *testing.F) {
	f.Add([]byte(tartMac), int64(512))
	f.Add([]byte(lumeMac), int64(50e9))
	f.Fuzz(func(t *testing.T, config []byte, diskSize int64) {
		bundle, err := Describe(config, diskSize)
		if err != nil {
			return
		}
		c := bundle.Config
		if c.CPUs < 0 || c.MemoryMB < 0 || int64(c.DiskMB)<<20 < diskSize || c.Display.Width < 640 {
			t.Errorf("it gave the hardware %+v", c.Hardware)
		}
	})
}

// newFolder returns a VM whose disk of 1 GiB has one sector of data.
func newFolder(t *testing.T, config string) string {
	dir := t.TempDir()
	for name, content := range map[string]string{configFile: config, diskFile: "boot", nvramFile: "variables"} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	must(t, os.Truncate(filepath.Join(dir, diskFile), 1<<30))
	return dir
}

func TestACopyIsSparseAndIndependent(t *testing.T) {
	source, target := newFolder(t, "\uFEFF"+strings.ReplaceAll(tartMac, "\n", "\r\n")), t.TempDir()
	folder, err := Open(source)
	must(t, err)
	bundle, err := folder.CloneInto(t.Context(), target)
	must(t, err)
	must(t, folder.Close())
	must(t, os.WriteFile(filepath.Join(source, diskFile), nil, 0o600))
	must(t, os.WriteFile(filepath.Join(source, nvramFile), nil, 0o600))

	info, err := os.Stat(filepath.Join(target, bundle.Files.Disk))
	must(t, err)
	if info.Size() != 1<<30 || hostfs.Allocated(info) == 0 || hostfs.Allocated(info) > 1<<20 {
		t.Errorf("the disk has %d bytes, and takes %d", info.Size(), hostfs.Allocated(info))
	}
	nvram, err := os.ReadFile(filepath.Join(target, bundle.Files.NVRAM))
	if string(nvram) != "variables" || bundle.Files.Unsynced {
		t.Errorf("the NVRAM is %q (%v), and the files are %+v", nvram, err, bundle.Files)
	}
}

func TestASuspendedVMIsAsAfterAPowerCut(t *testing.T) {
	dir := newFolder(t, tartMac)
	must(t, os.WriteFile(filepath.Join(dir, memoryFile), nil, 0o600))
	folder, err := Open(dir)
	must(t, err)
	defer folder.Close()
	if !folder.Bundle.Files.Unsynced {
		t.Error("its disk is taken to be flushed")
	}
}

func TestFoldersThatAreRefused(t *testing.T) {
	elsewhere := filepath.Join(newFolder(t, tartMac), diskFile)
	for _, c := range []struct {
		file    string
		replace func(path string) error
		code    api.Code
		text    string
	}{
		{configFile, func(string) error { return nil }, api.CodeInvalidArgument, "has no config.json"},
		{nvramFile, func(string) error { return nil }, api.CodeInvalidArgument, "has no nvram.bin"},
		{
			diskFile, func(path string) error { return os.Symlink(elsewhere, path) },
			api.CodeInvalidArgument, "not a regular file",
		},
		{
			nvramFile, func(path string) error { return os.Symlink(elsewhere, path) },
			api.CodeInvalidArgument, "not a regular file",
		},
		{
			diskFile, func(path string) error { return syscall.Mkfifo(path, 0o600) },
			api.CodeInvalidArgument, "not a regular file",
		},
		{
			diskFile, func(path string) error { return os.WriteFile(path, []byte("shdw"), 0o600) },
			api.CodeUnsupported, "asif",
		},
		{
			configFile, func(path string) error { return os.Link(elsewhere, path) },
			api.CodeLimitExceeded, "at most 1 MiB",
		},
	} {
		dir := newFolder(t, tartMac)
		must(t, os.Remove(filepath.Join(dir, c.file)))
		must(t, c.replace(filepath.Join(dir, c.file)))
		_, err := Open(dir)
		wantError(t, err, c.code, c.text)
	}
}

func TestARunningVMIsRefused(t *testing.T) {
	// Tart's kind of lock does not hold against its own process, so another one takes it.
	for program, lock := range map[string]string{"Tart": "lockf", "Lume": "flock"} {
		t.Run(program, func(t *testing.T) {
			dir := newFolder(t, tartMac)
			script := "import fcntl, sys; f = open(sys.argv[1], 'r+'); fcntl." +
				lock + "(f, fcntl.LOCK_EX); print(flush=True); input()"
			holder := exec.CommandContext(t.Context(), "python3", "-c", script, filepath.Join(dir, configFile))
			stdin, err := holder.StdinPipe()
			must(t, err)
			stdout, err := holder.StdoutPipe()
			must(t, err)
			must(t, holder.Start())
			_, err = bufio.NewReader(stdout).ReadString('\n')
			must(t, err)

			_, err = Open(dir)
			wantError(t, err, api.CodeWrongState, "is running")

			must(t, stdin.Close())
			_ = holder.Wait()
			folder, err := Open(dir)
			must(t, err)
			must(t, folder.Close())
		})
	}
}
