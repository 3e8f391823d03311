package oci_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/byterange"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/vm"
)

var wholeDisk = byterange.Set{{End: 1 << 60}}

// mac returns a bundle in dir with data in four chunks of a 96 GiB disk.
func mac(dir string) vm.Bundle {
	bundle := vm.Bundle{
		Config: vm.Config{Agent: true, Hardware: vm.Hardware{
			OS:       api.MacOS,
			Arch:     api.ARM64,
			Boot:     vm.BootMacOS,
			CPUs:     4,
			MemoryMB: 8192,
			DiskMB:   96 << 10,
			Display:  vm.Display{Width: 1280, Height: 800},
		}},
		Identity: vm.Identity{Model: []byte("model"), Machine: []byte("bplist00identifier")},
		Files:    vm.Files{Disk: "disk.raw", NVRAM: "aux.nvram"},
	}
	file := must(os.Create(filepath.Join(dir, "disk.raw")))
	defer file.Close()
	for _, offset := range []int64{0, 1<<30 - 2, 96<<30 - 4} {
		must(file.WriteAt([]byte("data"), offset))
	}
	check(os.WriteFile(filepath.Join(dir, "aux.nvram"), []byte("an odd size"), 0o600))
	return bundle
}

func export(t testing.TB, dir string, bundle vm.Bundle) string {
	var out bytes.Buffer
	must(oci.ToArchive(&out, "vm", t.TempDir()).Machine(t.Context(), dir, bundle, wholeDisk))
	return fileOf(t, out.Bytes())
}

// sameDisk has QEMU compare what a guest would see. It panics on a difference.
func sameDisk(original string, copied unpacked) {
	format := "raw"
	if disk.IsOverlay(original) {
		format = "qcow2"
	}
	output(nil, "qemu-img", "compare", "-f", format, "-F", "raw",
		original, filepath.Join(copied.dir, copied.Files.Disk))
}

func TestMachinePushAndPullResume(t *testing.T) {
	r, dir := newRegistry(t, (*httptest.Server).Start), t.TempDir()
	bundle := mac(dir)
	push := func() error {
		packer, err := oci.Client{}.ToRegistry(t.Context(), r.ref("mac:1"), t.TempDir())
		if err != nil {
			return err
		}
		defer packer.Close()
		_, err = packer.Machine(t.Context(), dir, bundle, wholeDisk)
		return err
	}
	// Besides four chunks of the disk and one of the NVRAM there is a configuration,
	// and a push begins with an empty blob.
	r.fail(func(w http.ResponseWriter, request *http.Request) bool {
		full := isBlob(request, http.MethodPut) && r.blobPuts.Load() >= 5
		if full {
			w.WriteHeader(http.StatusInsufficientStorage)
		}
		return full
	})
	wantCode(t, push(), api.CodeUnavailable, "507")
	r.heal()
	check(push())
	if n := r.blobPuts.Load(); n != 7 {
		t.Errorf("the two pushes sent %d blobs, want each of 7 once", n)
	}

	r.fail(func(w http.ResponseWriter, request *http.Request) bool {
		busy := isBlob(request, http.MethodGet) && r.blobGets.Load() >= 3
		if busy {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return busy
	})
	_, err := r.pull(t, "mac:1", "")
	wantCode(t, err, api.CodeUnavailable, "503")
	r.heal()
	r.blobGets.Store(0)
	kept := len(must(filepath.Glob(r.cache + "/*/blob")))
	got := must(r.pull(t, "mac:1", ""))
	if n := int(r.blobGets.Load()); n != 6-kept {
		t.Errorf("with %d chunks cached the second pull fetched %d blobs of 6", kept, n)
	}
	if left := oci.CachedLayers(r.cache); len(left) > 0 {
		t.Errorf("chunks stay in the cache: %v", left)
	}

	sameDisk(filepath.Join(dir, "disk.raw"), got)
	if nvram := must(os.ReadFile(filepath.Join(got.dir, got.Files.NVRAM))); string(nvram) != "an odd size" {
		t.Errorf("the NVRAM is %q", nvram)
	}
	got.Files = bundle.Files
	if !reflect.DeepEqual(got.Bundle, bundle) {
		t.Errorf("got %+v, want %+v", got.Bundle, bundle)
	}
}

func TestExportFlattensAnyChain(t *testing.T) {
	writes := rapid.Custom(func(t *rapid.T) string {
		data := rapid.SampledFrom([]string{"-P 1", "-P 2", "-P 0", "-z"}).Draw(t, "data")
		area := rapid.SampledFrom([]int{0, 255 << 20, 299 << 20}).Draw(t, "area")
		offset := area + 512*rapid.IntRange(0, 1500).Draw(t, "sector")
		length := 512 * rapid.IntRange(1, 500).Draw(t, "sectors")
		return fmt.Sprintf("write %s %d %d", data, offset, length)
	})
	for seed := range 12 {
		dir, top, size := t.TempDir(), "0.raw", int64(300<<20+512)
		check(os.WriteFile(filepath.Join(dir, top), nil, 0o600))
		check(os.Truncate(filepath.Join(dir, top), size))
		for i, layer := range rapid.SliceOfN(rapid.SliceOfN(writes, 1, 8), 1, 4).Example(seed) {
			argv := []string{"qemu-io", "-t", "unsafe", "-f", "raw"}
			if i > 0 {
				size += 100 << 20 // as when a disk is grown
				argv[4] = "qcow2"
				below := top
				top = fmt.Sprint(i, ".qcow2")
				check(disk.NewOverlay(filepath.Join(dir, top), below, size))
			}
			for _, write := range layer {
				argv = append(argv, "-c", write)
			}
			output(nil, append(argv, filepath.Join(dir, top))...)
		}
		bundle := vm.Bundle{
			Config: vm.Config{Hardware: vm.Hardware{OS: api.OtherOS, Arch: api.AMD64, Boot: vm.BootEFI}},
			Files:  vm.Files{Disk: top},
		}
		sameDisk(filepath.Join(dir, top), must(importFile(t, export(t, dir, bundle), oci.Selector{})))
	}
}

func TestExportCarriesNothingOfTheHost(t *testing.T) {
	dir := t.TempDir()
	want := mac(dir)
	bundle := want
	bundle.Config.Mounts = []vm.Mount{{Host: "/home/canary", Guest: "/work"}}
	bundle.Config.Network = vm.Network{Mode: api.NetOpen, Secrets: []string{"canary"}}
	bundle.Config.Extras.Microphone, bundle.Identity.MAC, bundle.Files.ISO = true, "canary", "canary.iso"
	file := export(t, dir, bundle)
	if bytes.Contains(must(os.ReadFile(file)), []byte("canary")) {
		t.Error("the file names something of the host")
	}
	got := must(importFile(t, file, oci.Selector{}))
	got.Files = want.Files
	if !reflect.DeepEqual(got.Bundle, want) {
		t.Errorf("got %+v, want %+v", got.Bundle, want)
	}
}

func TestASystemOfTartsIsStillToGetTheAgentAfterAnExport(t *testing.T) {
	dir := t.TempDir()
	want := mac(dir)
	want.Config.Agent, want.Config.AgentPending = false, true
	want.Config.Mac = vm.Mac{MinCPUs: 2, MinMemoryMB: 4096}
	got := must(importFile(t, export(t, dir, want), oci.Selector{}))
	if !reflect.DeepEqual(got.Config, want.Config) {
		t.Errorf("got %+v, want %+v", got.Config, want.Config)
	}
}

// forged returns a machine's file with the given settings added, and one chunk.
func forged(t testing.TB, settings string, chunk []byte) string {
	var members []string
	blob := func(kind, content string) string {
		sum := sha256.Sum256([]byte(content))
		members = append(members, fmt.Sprintf("blobs/sha256/%x=%s", sum, content))
		return fmt.Sprintf(`{"mediaType":"application/vnd.%s","digest":"sha256:%x","size":%d}`, kind, sum, len(content))
	}
	config := blob("mirage.machine.config.v1+json",
		`{"format":1,"os":"linux","architecture":"amd64","boot":"efi","disk_size":131072`+settings+`}`)
	layer := blob("mirage.machine.disk.v1+zstd", string(chunk))
	manifest := blob("oci.image.manifest.v1+json",
		`{"schemaVersion":2,"config":`+config+`,"layers":[`+layer+`]}`)
	return fileOf(t, tarOf(append(members, `index.json={"manifests":[`+manifest+`]}`)...))
}

func block(offset int64, data []byte) []byte {
	return slices.Concat(binary.BigEndian.AppendUint64(nil, uint64(offset)), data, make([]byte, 64<<10-len(data)))
}

func TestForgedMachines(t *testing.T) {
	const aMac = `,"os":"macos","boot":"macos","architecture":"arm64","model":"bW9kZWw=","nvram_size":1`
	t.Run("what has no place is dropped", func(t *testing.T) {
		overlay := filepath.Join(t.TempDir(), "overlay.qcow2")
		check(disk.NewOverlay(overlay, fileOf(t, []byte("a file of the host")), 1<<20))
		const smuggled = `,"mounts":[{"host":"/","guest":"/host"}],"network":{"mode":"open","secrets":["token"]},` +
			`"extras":{"vnc":true},"files":{"disk":"../x.qcow2","kernel":"../x"}`
		got := must(importFile(t, forged(t, smuggled, block(0, must(os.ReadFile(overlay))[:4096])), oci.Selector{}))
		want := vm.Bundle{
			Config: vm.Config{Hardware: vm.Hardware{OS: api.Linux, Arch: api.AMD64, Boot: vm.BootEFI, DiskMB: 1}},
			Files:  vm.Files{Disk: got.Files.Disk},
		}
		chain := must(disk.Chain(got.dir, got.Files.Disk))
		if !reflect.DeepEqual(got.Bundle, want) || len(chain) != 1 || !strings.HasSuffix(chain[0], ".raw") {
			t.Errorf("got %+v with the layers %v", got.Bundle, chain)
		}
	})
	for name, c := range map[string]struct {
		settings string
		chunk    []byte
		code     api.Code
		text     string
	}{
		"a newer format":      {`,"format":2`, nil, api.CodeUnsupported, "format 2"},
		"kernel arguments":    {`,"init":"/bin/sh x=y"`, nil, api.CodeCorrupt, "init"},
		"an endless disk":     {`,"disk_size":9000000000000000`, nil, api.CodeCorrupt, "disk_size"},
		"a Mac with no model": {`,"os":"macos","boot":"macos"`, nil, api.CodeCorrupt, "boot"},
		"a false identifier":  {aMac + `,"machine_id":"bm9pc2U="`, nil, api.CodeCorrupt, "machine_id"},
		"a second agent":      {`,"agent":true,"agent_pending":true`, nil, api.CodeCorrupt, "agent_pending"},
		"no system for it":    {`,"os":"other","agent_pending":true`, nil, api.CodeCorrupt, "agent_pending"},
		"endless CPUs":        {aMac + `,"min_cpus":5000`, nil, api.CodeCorrupt, "min_cpus"},
		"negative memory":     {aMac + `,"min_memory_mb":-1`, nil, api.CodeCorrupt, "min_memory_mb"},
		"a block beyond":      {"", block(1<<40, nil), api.CodeCorrupt, "out of place"},
		"a block before":      {"", block(-65536, nil), api.CodeCorrupt, "out of place"},
		"a block again":       {"", append(block(0, nil), block(0, nil)...), api.CodeCorrupt, "out of place"},
		"half a block":        {"", block(0, nil)[:100], api.CodeCorrupt, "cut short"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := importFile(t, forged(t, c.settings, c.chunk), oci.Selector{})
			wantCode(t, err, c.code, c.text)
		})
	}
}

func FuzzMachine(f *testing.F) {
	f.Add(`,"disk_size":512,"nvram_size":1,"display":"800x600"`, block(0, []byte("data"))[:520])
	f.Fuzz(func(t *testing.T, settings string, chunk []byte) {
		got, err := importFile(t, forged(t, settings, chunk), oci.Selector{})
		if errdefs.Is(err, api.CodeInternal) || len(got.Config.Mounts) > 0 {
			t.Errorf("got %+v, %v", got.Bundle, err)
		}
	})
}
