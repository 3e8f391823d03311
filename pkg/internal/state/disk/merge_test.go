package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// testChain is a disk whose overlays QEMU has written.
type testChain struct {
	t   *testing.T
	dir string
	// layers are top first.
	layers []string
}

// newTestChain begins with a raw layer that has no zeros, so that a lost zero cluster shows.
func newTestChain(t *testing.T, size int) *testChain {
	c := &testChain{t: t, dir: t.TempDir(), layers: []string{NewRawName()}}
	c.must(os.WriteFile(c.path(c.layers[0]), bytes.Repeat([]byte{0xbb}, size), 0o600))
	return c
}

func (c *testChain) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *testChain) path(name string) string { return filepath.Join(c.dir, name) }

func (c *testChain) run(program string, args ...string) {
	c.t.Helper()
	cmd := exec.CommandContext(c.t.Context(), program, args...)
	cmd.Dir = c.dir
	if output, err := cmd.CombinedOutput(); err != nil {
		c.t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
}

// add puts an overlay on top, and has qemu-io run commands on it.
func (c *testChain) add(size int64, commands ...string) {
	c.t.Helper()
	name := NewOverlayName()
	c.must(NewOverlay(c.path(name), c.layers[0], size))
	c.layers = slices.Insert(c.layers, 0, name)
	args := []string{"-f", "qcow2", "-t", "unsafe", "-d", "unmap", "-c", "flush"}
	for _, command := range commands {
		args = append(args, "-c", command)
	}
	c.run("qemu-io", append(args, name)...)
}

func (c *testChain) tryMerge(ctx context.Context, count int) (string, error) {
	return Merge(ctx, c.dir, c.layers[:count], c.layers[count])
}

// merge replaces the uppermost layers, and has QEMU confirm that the result is sound and the same.
func (c *testChain) merge(count int) {
	c.t.Helper()
	merged, err := c.tryMerge(c.t.Context(), count)
	c.must(err)
	c.run("qemu-img", "check", "-f", "qcow2", merged)
	c.run("qemu-img", "compare", "-f", "qcow2", "-F", "qcow2", c.layers[0], merged)
	want, err := Size(c.path(c.layers[0]))
	c.must(err)
	size, err := Size(c.path(merged))
	c.must(err)
	c.layers = slices.Replace(c.layers, 0, count, merged)
	chain, err := Chain(c.dir, merged)
	c.must(err)
	if size != want || !slices.Equal(chain, c.layers) {
		c.t.Fatalf("got %d bytes in %q, want %d in %q", size, chain, want, c.layers)
	}
}

// randomCommands write, zero and discard near the start of a disk and near its end.
func randomCommands(random *rand.Rand, size int64) (commands []string) {
	const (
		sector = 512
		window = mebibyte
	)
	for range random.IntN(8) {
		length := sector * (1 + random.Int64N(400))
		offset := sector * random.Int64N((window-length)/sector+1)
		if random.IntN(2) == 0 {
			offset = size - length - offset
		}
		verbs := []string{
			fmt.Sprint("write -P ", 1+random.IntN(100)), "write -P 0", "write -z", "write -z -u", "discard",
		}
		commands = append(commands, fmt.Sprint(verbs[random.IntN(len(verbs))], " ", offset, " ", length))
	}
	return commands
}

func TestAMergedLayerReadsLikeThoseItReplaces(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			size := int64(2*mebibyte + 1536)
			c := newTestChain(t, int(size))
			for range 5 {
				for range 3 {
					// The disk grows by a part of a cluster, or by a whole table.
					size += []int64{0, 0, 0, 4608, bytesPerL1Entry}[random.IntN(5)]
					c.add(size, randomCommands(random, size)...)
				}
				c.merge(1 + random.IntN(len(c.layers)-1))
			}
		})
	}
}

func TestAMergeDropsWhatWasOverwrittenOrDiscarded(t *testing.T) {
	const size = 8 * mebibyte
	c := newTestChain(t, size)
	c.add(size, "write -P 1 0 8M")
	c.add(size, "write -P 2 0 1M", "discard 1M 7M")
	c.merge(2)
	sizes, err := StoredSizes(c.dir, c.layers[:1])
	c.must(err)
	if sizes[0] > 2*mebibyte {
		t.Errorf("1 MiB of data takes %d bytes", sizes[0])
	}

	reader, err := Open(c.path(c.layers[0]))
	c.must(err)
	defer reader.Close()
	got := make([]byte, size)
	_, err = io.ReadFull(io.NewSectionReader(reader, 0, size), got)
	c.must(err)
	if !bytes.Equal(got, append(bytes.Repeat([]byte{2}, mebibyte), make([]byte, 7*mebibyte)...)) {
		t.Error("an export would read something else")
	}
}

// The overlay's clusters are holes, which spares the test writing gigabytes.
func TestALargeOverlayCountsEveryCluster(t *testing.T) {
	for _, clusters := range []int64{countsPerBlock, countsPerBlock + 1, 2 * countsPerBlock} {
		c := newTestChain(t, mebibyte)
		const size = 8 * gibibyte
		file, err := os.Create(c.path("large.qcow2"))
		c.must(err)
		m := merger{file: file, clusters: emptyOverlayClusters(size)}
		var l1 []entry
		for m.clusters < clusters {
			offset := m.allocate()
			l1 = append(l1, entryAt(offset))
			var l2 []entry
			for m.clusters < clusters && len(l2) < entriesPerTable {
				l2 = append(l2, entryAt(m.allocate()))
			}
			c.must(writeTable(file, l2, offset))
		}
		c.must(writeHeader(file, c.layers[0], size))
		c.must(writeTable(file, l1, l1TableOffset))
		c.must(writeRefcounts(file, clusters))
		c.must(file.Close())
		c.run("qemu-img", "check", "-f", "qcow2", "large.qcow2")
	}
}

func TestAMergeRefusesWhatItWouldMisread(t *testing.T) {
	const size = 2 * mebibyte
	for name, spoil := range map[string]func(*testChain){
		"a compressed cluster": func(c *testChain) { c.add(size, "write -c -P 1 0 64k") },
		"a disk that shrank":   func(c *testChain) { c.add(size / 2) },
		"subclusters": func(c *testChain) {
			c.run("qemu-img", "create", "-f", "qcow2", "-o", "extended_l2=on",
				"-F", "qcow2", "-b", c.layers[0], "other.qcow2")
			c.layers = slices.Insert(c.layers, 0, "other.qcow2")
		},
	} {
		c := newTestChain(t, size)
		c.add(size, "write -P 1 1M 64k")
		spoil(c)
		if _, err := c.tryMerge(t.Context(), 2); !errdefs.Is(err, api.CodeCorrupt) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestACancelledMergeLeavesNoFile(t *testing.T) {
	c := newTestChain(t, mebibyte)
	c.add(mebibyte, "write -P 1 0 64k")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := c.tryMerge(cancelled, 1); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	files, err := os.ReadDir(c.dir)
	c.must(err)
	if len(files) != len(c.layers) {
		t.Errorf("the folder has %v", files)
	}
}
