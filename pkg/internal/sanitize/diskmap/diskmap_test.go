package diskmap

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/byterange"
)

// tests/images checks file systems that a kernel has used. These are the formats' variants.

func shell(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; "+script)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// files makes a folder with enough names for an index, and files of each shape.
const files = `mkdir -p files/many
	for i in $(seq 300); do echo live $i >files/many/live-$i; echo CANARY >files/many/CANARY-$i; done
	seq 100000 >files/large; yes CANARY | head -c 300000 >files/CANARY
	for i in $(seq 0 20); do seq 10 | dd of=files/holes bs=64K seek=$i 2>/dev/null; done
	ln -s $(seq -s/ 50) files/link
	`

// openDisk opens the file called disk, and returns its layout.
func openDisk(t testing.TB, dir string) (*os.File, Layout) {
	t.Helper()
	disk, err := os.OpenFile(filepath.Join(dir, "disk"), os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = disk.Close() })
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		t.Fatal(err)
	}
	return disk, ReadLayout(disk, size)
}

// keepOnlyUsed puts zeros in all the rest of the disk, and fails if a canary is left.
func keepOnlyUsed(t *testing.T, dir string) {
	t.Helper()
	disk, layout := openDisk(t, dir)
	keep := layout.Tables
	for _, volume := range layout.Volumes {
		used, err := volume.Used()
		if err != nil {
			t.Fatalf("%s: %v", volume.Name, err)
		}
		keep = byterange.Union(keep, used)
	}
	content, err := os.ReadFile(disk.Name())
	if err != nil {
		t.Fatal(err)
	}
	if _, err := (byterange.Masked{Source: disk, Keep: keep}).ReadAt(content, 0); err != nil {
		t.Fatal(err)
	}
	if at := bytes.Index(content, []byte("CANARY")); at >= 0 {
		t.Errorf("a canary is left at %d", at)
	}
	if _, err := disk.WriteAt(content, 0); err != nil {
		t.Fatal(err)
	}
}

// usedDisk has held other data all over before it gets a file system.
const usedDisk = "{ head -c 1024 /dev/zero; yes CANARY; } | head -c 40M >disk\n"

func TestExt4Variants(t *testing.T) {
	for _, options := range []string{
		"-t ext2 -b 1024",
		"-t ext3 -b 2048 -I 128",
		"-t ext4 -b 4096 -O ^metadata_csum,^64bit,uninit_bg",
		"-t ext4 -b 1024 -g 1024 -O meta_bg,^resize_inode",
		"-t ext4 -b 1024 -O sparse_super2,metadata_csum_seed,quota,orphan_file",
		"-t ext4 -b 1024 -O bigalloc -C 4096",
		"-t ext4 -b 4096 -O ^flex_bg,^sparse_super,^resize_inode -g 2048",
	} {
		t.Run(options, func(t *testing.T) {
			dir := t.TempDir()
			shell(t, dir, files+usedDisk+"mke2fs -qF -E nodiscard -d files "+options+` disk
				e2fsck -fyD disk || [ $? = 1 ]
				(cd files; find . -name 'CANARY*') | sed 's/^/rm /' | debugfs -wf - disk
				find files -name 'CANARY*' -delete
				e2fsck -fy disk || [ $? = 1 ]`)
			keepOnlyUsed(t, dir)
			shell(t, dir, "e2fsck -fn disk; mkdir out; debugfs -R 'rdump / out' disk; "+
				"diff -r --no-dereference -x lost+found files out")
		})
	}
}

func TestFATVariants(t *testing.T) {
	for name, options := range map[string]string{
		"12": "-T 8000 -c 4",
		"16": "-T 80000 -c 2",
		"32": "-T 80000 -c 1 -F",
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			shell(t, dir, files+usedDisk+"rm files/link; mformat -i disk "+options+` ::
				mcopy -si disk files ::; mdel -i disk '::files/many/CANARY*' ::files/CANARY
				find files -name 'CANARY*' -delete
				minfo -i disk :: | grep FAT`+name)
			keepOnlyUsed(t, dir)
			shell(t, dir, "mcopy -si disk ::files out; diff -r files out")
		})
	}
}

func TestPartitionTablesSurvive(t *testing.T) {
	for _, table := range []string{`label: gpt\nsize=2M\nsize=2M\n`, `size=2M\ntype=5\nsize=2M\nsize=2M\n`} {
		dir := t.TempDir()
		before := shell(t, dir, usedDisk+`printf '`+table+`' | sfdisk -q disk
			for start in $(sfdisk -d disk | grep -v type=5 | sed -n 's/.*start= *\([0-9]*\).*/\1/p'); do
				mke2fs -qF -E nodiscard,offset=$((start * 512)) disk 1M >/dev/null
			done
			truncate -s 50M disk; sfdisk -d disk 2>&1`)
		keepOnlyUsed(t, dir)
		if after := shell(t, dir, "sfdisk -d disk 2>&1"); after != before {
			t.Errorf("before:\n%safter:\n%s", before, after)
		}
	}
}

func TestWhatIsNotUnderstoodIsAnError(t *testing.T) {
	const ext4 = "mke2fs -qF -t ext4 disk; "
	for script, want := range map[string]string{
		"echo data | dd of=disk conv=notrunc":                                 "no file system",
		"printf NXSB | dd of=disk bs=1 seek=32 conv=notrunc":                  "APFS",
		ext4 + "debugfs -wR 'feature needs_recovery' disk":                    "not been replayed",
		ext4 + "debugfs -wR 'ssv state 3' disk":                               "fsck",
		ext4 + "debugfs -wR 'feature FEATURE_I30' disk":                       "features",
		ext4 + "truncate -s 4M disk":                                          "damaged",
		ext4 + "printf XFSB | dd of=disk conv=notrunc":                        "several",
		ext4 + `printf '\374\116\053\251' >>disk; truncate -s 8200K disk`:     "RAID",
		ext4 + "echo size=2M | sfdisk -q --wipe never disk":                   "both a partition table",
		"printf 'label: gpt\\nsize=6M' | sfdisk -q disk; truncate -s 4M disk": "partition table is damaged",
	} {
		dir := t.TempDir()
		shell(t, dir, "truncate -s 8M disk; "+script)
		_, layout := openDisk(t, dir)
		if _, err := layout.Volumes[0].Used(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", script, err, want)
		}
	}
}

const volumeGroup = `vg { # a comment with a }
	id = "x" seqno = 3 extent_size = 8 status = ["READ", "WRITE"]
	physical_volumes { pv0 { id = "ab-cd" pe_start = 16 } }
	logical_volumes { root {
		segment1 { start_extent = 0 extent_count = 1 type = "striped" stripes = ["pv0", 5] }
		segment2 { start_extent = 1 extent_count = 2 type = "striped" stripes = ["pv0", 0] }
	} }
}
description = "a \" and a {"` + "\n\x00"

func volumesOfGroup(text string) ([]Volume, error) {
	member := Volume{Pieces: []byterange.Range{byterange.At(1<<20, 1<<20)}, disk: &patched{}}
	parsed, err := parseLVM(text)
	if err != nil {
		return nil, err
	}
	return logicalVolumes(parsed.section("vg"), map[string]physicalVolume{"abcd": {Volume: member}})
}

func TestLogicalVolumes(t *testing.T) {
	const first = 1<<20 + 16*SectorSize
	volumes, err := volumesOfGroup(volumeGroup)
	want := []byterange.Range{byterange.At(first+5*4096, 4096), byterange.At(first, 8192)}
	if err != nil || len(volumes) != 1 || !slices.Equal(volumes[0].Pieces, want) {
		t.Errorf("got %+v, %v", volumes, err)
	}
	for change, want := range map[[2]string]string{
		{`"striped"`, `"thin"`}:    "vg/root is thin",
		{"ab-cd", "ef"}:            "another disk",
		{`"pv0", 5`, `"pv0", 999`}: "damaged",
	} {
		_, err := volumesOfGroup(strings.Replace(volumeGroup, change[0], change[1], 1))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %s: got %v", change[1], err)
		}
	}
}

func FuzzLVM(f *testing.F) {
	f.Add(volumeGroup)
	f.Fuzz(func(t *testing.T, text string) {
		volumes, _ := volumesOfGroup(text)
		for _, volume := range volumes {
			outside := byterange.Union(volume.Pieces).Minus(byterange.Set{byterange.At(1<<20, 1<<20)})
			if len(outside) > 0 {
				t.Errorf("%s reaches %v", volume.Name, outside)
			}
		}
	})
}

// patched is a disk with some bytes changed. It forgets writes.
type patched struct {
	source  io.ReaderAt
	patches map[int64]byte
	// read collects the offsets of bytes that were read, and are not all zeros nearby.
	read []int64
}

func (d *patched) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }

func (d *patched) ReadAt(p []byte, offset int64) (n int, err error) {
	n = len(p)
	if d.source != nil {
		n, err = d.source.ReadAt(p, offset)
	}
	for at, value := range d.patches {
		if at >= offset && at < offset+int64(n) {
			p[at-offset] = value
		}
	}
	for at := 0; d.patches == nil && at+8 <= n; at += 8 {
		if le.Uint64(p[at:]) != 0 {
			d.read = append(d.read, offset+int64(at))
		}
	}
	return n, err
}

// FuzzDisk changes bytes of real disks, at the places that a scan reads.
func FuzzDisk(f *testing.F) {
	type sample struct {
		disk   *os.File
		size   int64
		places []int64
	}
	const few = "mkdir -p files/a; seq 9000 >files/a/b; ln -s a files/c; "
	var samples []sample
	for i, script := range []string{
		few + "mke2fs -qF -t ext4 -d files disk 4M",
		few + "mke2fs -qF -t ext2 -d files disk 4M",
		few + "mformat -Ci disk -T 4000 ::; mcopy -si disk files/a ::",
		few + "truncate -s 128M disk; mkfs.btrfs -qr files disk",
		few + `printf 'x\n0 0\nd--755 0 0\n' >list
			for i in $(seq 40); do echo file-$i ---644 0 0 files/a/b; done >>list
			echo '$' >>list; truncate -s 300M disk; mkfs.xfs -qp list disk`,
		`truncate -s 4M disk; printf 'label: gpt\nstart=2048,size=1M' | sfdisk -q disk
			mke2fs -qFE offset=1048576 disk 1M`,
	} {
		dir := f.TempDir()
		shell(f, dir, script)
		disk, _ := openDisk(f, dir)
		size, _ := disk.Seek(0, io.SeekEnd)
		recorder := &patched{source: disk}
		if _, err := ReadLayout(recorder, size).Volumes[0].Used(); err != nil {
			f.Fatalf("%s: %v", script, err)
		}
		samples = append(samples, sample{disk, size, slices.Compact(slices.Sorted(slices.Values(recorder.read)))})
		f.Add(uint8(i), []byte{40, 0, 0, 0xff})
	}
	f.Fuzz(func(t *testing.T, which uint8, changes []byte) {
		s := samples[int(which)%len(samples)]
		disk := &patched{source: s.disk, patches: map[int64]byte{}}
		for ; len(changes) >= 4; changes = changes[4:] {
			disk.patches[s.places[int(le.Uint16(changes))%len(s.places)]+int64(changes[2]%8)] = changes[3]
		}
		for _, volume := range ReadLayout(disk, s.size).Volumes {
			used, _ := volume.Used()
			if outside := used.Minus(byterange.Set{{End: s.size}}); len(outside) > 0 {
				t.Errorf("%s reaches %v", volume.Name, outside)
			}
		}
	})
}
