package kernel

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/decompress"
	"github.com/mirage/mirage/pkg/internal/image/ext4"
	"github.com/mirage/mirage/pkg/internal/panics"
)

// bootModules reach the root and modules disks, the agent's port and the network.
// Up to Linux 6.13, mounting ext4 asks for crc32c even when it has no checksums.
var bootModules = []string{
	"virtio_pci", "virtio_blk", "virtio_console", "virtio_net", "crc32c_generic", "ext4",
}

// modulesDisk builds the file system that a guest mounts at /lib/modules/RELEASE.
type modulesDisk struct {
	// workers unpack modules, which Debian 13 compresses one by one.
	workers errgroup.Group
	failed  atomic.Bool

	mu     sync.Mutex
	writer *ext4.Writer
	tree   moduleTree
	// spool keeps every module, since which ones the initramfs needs is known
	// only when all have passed.
	spool     *os.File
	spoolSize int64
	spooled   map[string]*io.SectionReader
}

func newModulesDisk(file *os.File) (*modulesDisk, error) {
	writer, err := ext4.NewWriter(file, ext4.Options{Label: "mirage-modules", ReadOnly: true})
	if err != nil {
		return nil, err
	}
	spool, err := hostfs.CreateUnnamed(filepath.Dir(file.Name()))
	if err != nil {
		return nil, err
	}
	d := &modulesDisk{
		writer:  writer,
		tree:    moduleTree{modules: map[string]*module{}},
		spool:   spool,
		spooled: map[string]*io.SectionReader{},
	}
	d.workers.SetLimit(min(runtime.GOMAXPROCS(0), 8))
	return d, nil
}

// release ends the use of the disk's file, whether or not it was finished.
func (d *modulesDisk) release() {
	_ = d.workers.Wait()
	_ = d.spool.Close()
}

// add takes one file of the package's /lib/modules/RELEASE.
func (d *modulesDisk) add(name string, data []byte) error {
	if d.failed.Load() {
		return d.workers.Wait() // It returns the failure, which stops the unpacking early.
	}
	d.workers.Go(func() error {
		if err := panics.Catch(func() error { return d.store(name, data) }); err != nil {
			d.failed.Store(true)
			return fmt.Errorf("%.200q: %w", name, err)
		}
		return nil
	})
	return nil
}

func (d *modulesDisk) store(name string, data []byte) error {
	// A module is NAME.ko, or NAME.ko.xz and the like. All other files are stored as they are.
	stem, suffix, isModule := strings.Cut(name, ".ko")
	if !isModule || (suffix != "" && !decompress.Compressed(data)) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.tree.recordList(name, data)
		return d.write(name, data)
	}
	if suffix != "" {
		var err error
		data, err = decompress.Bytes(data, maxFileSize)
		if err != nil {
			return err
		}
	}
	data = stripSignature(data)
	m, err := parseModule(stem+".ko", data)
	if err != nil {
		return err
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if _, err := d.spool.Write(data); err != nil {
		return err
	}
	d.spooled[m.path] = io.NewSectionReader(d.spool, d.spoolSize, int64(len(data)))
	d.spoolSize += int64(len(data))
	d.tree.modules[moduleName(m.path)] = m
	return d.write(m.path, data)
}

func (d *modulesDisk) write(name string, data []byte) error {
	header := &tar.Header{
		Typeflag: tar.TypeReg,
		Name:     name,
		Mode:     0o644,
		Size:     int64(len(data)),
		ModTime:  time.Now(),
	}
	return d.writer.Add(header, bytes.NewReader(data))
}

// finish adds the indexes and returns the boot modules as cpio entries.
func (d *modulesDisk) finish() ([]byte, error) {
	if err := d.workers.Wait(); err != nil {
		return nil, err
	}
	for name, data := range d.tree.indexes() {
		if err := d.write(name, data); err != nil {
			return nil, err
		}
	}
	if err := d.writer.Close(); err != nil {
		return nil, err
	}
	if len(d.tree.modules) == 0 {
		return nil, errdefs.New(api.CodeUnsupported, "the kernel package holds no modules")
	}

	var boot cpio
	var order strings.Builder
	boot.add("modules", modeDir|0o755, nil)
	// A module that the package lacks is built in, or no longer needed.
	for _, m := range d.tree.loadOrder(bootModules) {
		data, err := io.ReadAll(d.spooled[m.path])
		if err != nil {
			return nil, err
		}
		boot.add("modules/"+filepath.Base(m.path), modeFile|0o644, data)
		order.WriteString(filepath.Base(m.path) + "\n")
	}
	boot.add("modules/order", modeFile|0o644, []byte(order.String()))
	return boot.Bytes(), nil
}
