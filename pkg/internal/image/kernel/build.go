package kernel

import (
	"archive/tar"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/cache"
	"github.com/mirage/mirage/pkg/internal/image/debian"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// format is part of the folder's name, so that releases of Mirage that lay the
// files out differently can share a cache.
const format = 1

const recordName = "build.json"

// build records the files that were made from one kernel package.
type build struct {
	Format  int       `json:"format"`
	Package string    `json:"package"`
	Version string    `json:"version"`
	Kernel  buildFile `json:"kernel"`
	Modules buildFile `json:"modules"`
	// Boot is the piece of the initramfs that does not depend on the agent.
	Boot buildFile `json:"boot"`
}

type buildFile struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// loadBuild reports whether the folder has a build with all its files whole.
func loadBuild(folder cache.Folder) (build, bool) {
	b, err := hostfs.ReadJSON[build](folder.Path(recordName), format)
	isDamaged := func(p buildFile) bool {
		info, err := os.Stat(folder.Path(p.Name))
		return err != nil || info.Size() != p.Size
	}
	return b, err == nil && !slices.ContainsFunc([]buildFile{b.Kernel, b.Modules, b.Boot}, isDamaged)
}

// put stores the file in the cache, and records its name and size in p.
func (p *buildFile) put(folder cache.Folder, name string, write func(*os.File) error) error {
	return folder.Put(name, func(file *os.File) error {
		if err := write(file); err != nil {
			return err
		}
		size, err := file.Seek(0, io.SeekEnd)
		*p = buildFile{Name: name, Size: size}
		return err
	})
}

func makeBuild(
	ctx context.Context, archive debian.Archive, arch api.Arch, folder cache.Folder,
) (build, error) {
	index, err := archive.Open(ctx, arch)
	if err != nil {
		return build{}, err
	}
	pkg, err := findPackage(ctx, index, arch)
	if err != nil {
		return build{}, err
	}
	packages, err := withSplitPackages(ctx, index, pkg)
	if err != nil {
		return build{}, err
	}
	folder.RemoveMatching("*", 0) // What is left of a build that is damaged or unfinished.

	b := build{Format: format, Package: pkg.Name, Version: pkg.Version}
	stem := "linux-" + strings.TrimPrefix(pkg.Name, "linux-image-") + "-" + vm.NewID()
	var image, boot []byte
	err = b.Modules.put(folder, stem+".modules", func(file *os.File) (err error) {
		image, boot, err = unpackPackages(ctx, index, packages, file)
		return err
	})
	if err != nil {
		return build{}, err
	}
	image, err = bootableImage(image, arch, runtime.GOOS)
	if err != nil {
		return build{}, fmt.Errorf("%s: %w", pkg.Name, err)
	}
	if err := b.Kernel.put(folder, stem+".kernel", writeBytes(image)); err != nil {
		return build{}, err
	}
	if err := b.Boot.put(folder, stem+".boot", writeBytes(boot)); err != nil {
		return build{}, err
	}
	record, err := json.MarshalIndent(b, "", "  ")
	if err != nil {
		return build{}, err
	}
	return b, folder.PutBytes(recordName, record)
}

func writeBytes(data []byte) func(*os.File) error {
	return func(file *os.File) error {
		_, err := file.Write(data)
		return err
	}
}

// findPackage follows the meta-package that names the release's current kernel.
func findPackage(ctx context.Context, index *debian.Index, arch api.Arch) (debian.Package, error) {
	meta, err := index.Find(ctx, "linux-image-"+string(arch))
	if err != nil {
		return debian.Package{}, err
	}
	for _, name := range meta.Depends {
		if strings.HasPrefix(name, "linux-image-") {
			return index.Find(ctx, name)
		}
	}
	return debian.Package{}, errdefs.New(api.CodeUnsupported,
		"%s %s depends on no kernel package", meta.Name, meta.Version)
}

// withSplitPackages returns a kernel package and those of its dependencies that hold parts of
// the kernel. Up to Debian 13 there are none. Later releases have the image in
// linux-binary-RELEASE, the modules in linux-modules-RELEASE, and the lists of modules
// in linux-base-RELEASE.
func withSplitPackages(
	ctx context.Context, index *debian.Index, pkg debian.Package,
) ([]debian.Package, error) {
	release := strings.TrimPrefix(pkg.Name, "linux-image-")
	packages := []debian.Package{pkg}
	for _, name := range pkg.Depends {
		if !strings.HasPrefix(name, "linux-") || !strings.HasSuffix(name, "-"+release) {
			continue
		}
		dependency, err := index.Find(ctx, name)
		if err != nil {
			return nil, err
		}
		packages = append(packages, dependency)
	}
	return packages, nil
}

// unpackPackages writes the modules disk in one pass over the packages. It returns
// the packed kernel and the boot modules' piece of the initramfs.
func unpackPackages(
	ctx context.Context, index *debian.Index, packages []debian.Package, file *os.File,
) (image, boot []byte, err error) {
	disk, err := newModulesDisk(file)
	if err != nil {
		return nil, nil, err
	}
	defer disk.release()
	imagePath := regexp.MustCompile(`^(boot/vmlinuz-.*|(usr/)?lib/modules/[^/]+/vmlinuz)$`)
	modulePath := regexp.MustCompile(`^(?:usr/)?lib/modules/[^/]+/(.+)`)
	visit := func(header *tar.Header, r io.Reader) error {
		isImage := imagePath.MatchString(header.Name)
		match := modulePath.FindStringSubmatch(header.Name)
		if header.Typeflag != tar.TypeReg || (!isImage && match == nil) {
			return nil
		}
		if header.Size > maxFileSize {
			return errdefs.New(api.CodeLimitExceeded,
				"%q is larger than %s", header.Name, vm.FormatBytes(maxFileSize))
		}
		data := make([]byte, header.Size)
		if _, err := io.ReadFull(r, data); err != nil {
			return err
		}
		if isImage {
			image = data
			return nil
		}
		return disk.add(match[1], data)
	}
	for _, pkg := range packages {
		if err := index.Unpack(ctx, pkg, visit); err != nil {
			return nil, nil, err
		}
	}
	boot, err = disk.finish()
	return image, boot, err
}

// maxFileSize bounds a kernel or a module, packed or not.
const maxFileSize = 512 << 20
