package debian

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/cache"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

const (
	hostKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
	// listsLifetime lets the kernel and busybox share one update.
	listsLifetime = 10 * time.Minute
	// noHooks keeps an update of private lists from refreshing the host's tools.
	noHooks = "#clear APT::Update::Pre-Invoke;\n" +
		"#clear APT::Update::Post-Invoke;\n" +
		"#clear APT::Update::Post-Invoke-Success;\n"
)

// aptRepository runs apt with the host's settings but lists of its own, which need no
// root and can be of any architecture.
type aptRepository struct {
	folder cache.Folder
	arch   api.Arch
	proxy  config.Proxy
	// updateErr is what the update complained of. It matters only if a package is
	// then missing, since one source of several may be down.
	updateErr error
}

func openApt(
	ctx context.Context, archive Archive, arch api.Arch, sources []string,
) (*aptRepository, error) {
	// apt insists on owning its folders, so each user has a set.
	folder := archive.Folder(fmt.Sprintf("apt-%d", os.Getuid()), arch)
	repo := &aptRepository{folder: folder, arch: arch, proxy: archive.Proxy}
	err := folder.Fill(ctx, repo.hasFreshLists, func() error { return repo.update(ctx, sources) })
	return repo, err
}

func (r *aptRepository) hasFreshLists() bool {
	info, err := os.Stat(r.folder.Path("updated"))
	return err == nil && time.Since(info.ModTime()).Abs() < listsLifetime && r.folder.Has("lists")
}

func (r *aptRepository) update(ctx context.Context, sources []string) error {
	step := progress.Begin(ctx, "Reading Debian's list of packages", 0)
	defer step.End()
	r.folder.RemoveMatching("fetch-*", 24*time.Hour)
	if err := r.writeSettings(sources); err != nil {
		return err
	}
	_, r.updateErr = r.run(ctx, ".", "apt-get", "update", "--error-on=any")
	if r.updateErr != nil {
		// The lists that did arrive may be enough, so only a cancelled context is an error.
		return context.Cause(ctx)
	}
	return r.folder.PutBytes("updated", nil)
}

// writeSettings makes the files and folders that the options in run point to.
func (r *aptRepository) writeSettings(sources []string) error {
	for _, dir := range []string{"lists/partial", "empty"} {
		if err := os.MkdirAll(r.folder.Path(dir), 0o700); err != nil {
			return err
		}
	}
	if err := os.WriteFile(r.folder.Path("status"), nil, 0o600); err != nil {
		return err
	}
	if err := os.WriteFile(r.folder.Path("apt.conf"), []byte(noHooks), 0o600); err != nil {
		return err
	}
	return os.WriteFile(r.folder.Path("sources.list"), []byte(strings.Join(sources, "")), 0o600)
}

func (r *aptRepository) find(ctx context.Context, name string) (Package, error) {
	// apt-cache fails for a name that it does not know, and then prints no record.
	records, _ := r.run(ctx, ".", "apt-cache", "show", "--", name)
	if ctx.Err() != nil {
		return Package{}, context.Cause(ctx)
	}
	pkg, err := findNewest(bytes.NewReader(records), name)
	if err != nil {
		return Package{}, err
	}
	if pkg.Name == "" {
		return Package{}, r.updateErr
	}
	return pkg, nil
}

func (r *aptRepository) fetch(ctx context.Context, pkg Package) (string, func(), error) {
	// apt carries on with a partial file that it finds, and verifies the whole.
	dir := "fetch-" + string(pkg.digest[:16])
	if err := os.MkdirAll(r.folder.Path(dir), 0o700); err != nil {
		return "", nil, err
	}
	discard := func() { _ = os.RemoveAll(r.folder.Path(dir)) }

	// This is the name that apt gives the file.
	name := fmt.Sprintf("%s_%s_%s.deb", pkg.Name, strings.ReplaceAll(pkg.Version, ":", "%3a"), r.arch)
	file := r.folder.Path(filepath.Join(dir, name))
	stopReporting := reportFileSize(progress.Begin(ctx, "Downloading "+pkg.Name, pkg.size), file)
	_, err := r.run(ctx, dir, "apt-get", "download", "--", pkg.Name+"="+pkg.Version)
	stopReporting()
	return file, discard, err
}

// reportFileSize reports as progress the size of a file that another program writes.
// stop reports it once more, and ends the step.
func reportFileSize(step *progress.Step, path string) (stop func()) {
	var reported int64
	report := func() {
		if info, err := os.Stat(path); err == nil {
			step.Add(info.Size() - reported)
			reported = info.Size()
		}
	}
	stopping := make(chan struct{})
	stopped := make(chan struct{})
	go func() {
		defer panics.Log()
		defer close(stopped)
		defer step.End()
		for {
			select {
			case <-stopping:
				report()
				return
			case <-time.After(100 * time.Millisecond):
				report()
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

// run calls one of apt's programs in a subfolder and returns what it printed.
func (r *aptRepository) run(ctx context.Context, dir, program string, args ...string) ([]byte, error) {
	state, err := filepath.Abs(r.folder.Path("."))
	if err != nil {
		return nil, err
	}
	options := []string{"--quiet", "--config-file", state + "/apt.conf"}
	for _, option := range []string{
		"APT::Architecture=" + string(r.arch),
		"APT::Architectures=" + string(r.arch),
		"APT::Default-Release=",
		"Dir::Etc::sourcelist=" + state + "/sources.list",
		"Dir::Etc::sourceparts=" + state + "/empty",
		"Dir::State::lists=" + state + "/lists",
		"Dir::State::status=" + state + "/status",
		"Dir::Cache=" + state,
		"Dir::Cache::archives=" + state + "/empty",
		"Dir::Cache::pkgcache=pkgcache.bin",
		"Dir::Cache::srcpkgcache=",
		"Acquire::GzipIndexes=true",
	} {
		options = append(options, "--option", option)
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, append(options, args...)...)
	cmd.Dir = filepath.Join(state, dir)
	cmd.Env = slices.Concat(os.Environ(), []string{"LC_ALL=C"}, download.AptProxyEnv(r.proxy))
	cmd.Stderr = &stderr
	cmd.WaitDelay = time.Second // apt's download methods outlive a kill for a moment
	stdout, err := cmd.Output()
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err == nil:
		return stdout, nil
	case strings.Contains(stderr.String(), "No space left on device"):
		return nil, errdefs.New(api.CodeNoSpace,
			"%s %s: the disk of %s is full", program, args[0], r.folder.Root)
	}
	complaints := regexp.MustCompile(`(?m)^E: .{0,300}`).FindAllString(stderr.String(), 3)
	return nil, errdefs.New(api.CodeUnavailable,
		"%s %s failed (%w): %s", program, args[0], err, strings.Join(complaints, "; ")).
		WithHint("Check that `apt-get update` works on this host. %s", mirrorHint)
}
