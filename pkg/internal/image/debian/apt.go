package debian

import (
	"bytes"
	"context"
	"errors"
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
)

const (
	hostKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
	// listsLifetime lets the kernel and busybox share one update.
	listsLifetime = 10 * time.Minute
	// noHooks keeps an update of private lists from refreshing the host's tools.
	noHooks = "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
)

// aptSources returns the host's sources of its own release, as lines of a
// sources.list. There are none if apt is not the way to this archive.
func (a Archive) aptSources(ctx context.Context) []string {
	if a.Mirror != "" || a.Keyring != "" {
		return nil
	}
	osRelease, _ := os.ReadFile("/etc/os-release")
	codename := debianCodename(string(osRelease))
	if codename == "" {
		return nil
	}
	// apt knows the origin only of the sources whose lists it has, and container images
	// often have none. So it takes one question to find the sources, and one for their origins.
	targets := indexTargets(ctx, "$(REPO_URI) $(RELEASE)", "--no-release-info")
	origins := indexTargets(ctx, "$(REPO_URI) $(RELEASE) $(ORIGIN)")
	return releaseSources(targets, origins, codename)
}

// indexTargets has apt print a line for each list of packages in a component "main".
// It prints none if it fails.
func indexTargets(ctx context.Context, format string, flags ...string) string {
	args := slices.Concat([]string{"indextargets", "--format", format}, flags)
	args = append(args, "Identifier: Packages", "Component: main")
	lines, _ := exec.CommandContext(ctx, "apt-get", args...).Output()
	return string(lines)
}

// debianCodename returns "" for any system but Debian.
func debianCodename(osRelease string) string {
	codename := regexp.MustCompile(`(?m)^VERSION_CODENAME="?(\w+)`).FindStringSubmatch(osRelease)
	if codename == nil || !regexp.MustCompile(`(?m)^ID="?debian"?$`).MatchString(osRelease) {
		return ""
	}
	return codename[1]
}

// releaseSources leaves out backports and other vendors' repositories, which
// could be slow, be down, or offer a kernel of their own. targets has lines of
// "URI SUITE", and origins has lines of "URI SUITE ORIGIN" for some of those.
func releaseSources(targets, origins, codename string) []string {
	isDebians := map[string]bool{} // by "URI SUITE", where the origin is known
	for line := range strings.Lines(origins) {
		if fields := strings.SplitN(strings.TrimSpace(line), " ", 3); len(fields) == 3 {
			isDebians[fields[0]+" "+fields[1]] = fields[2] == "Debian"
		}
	}

	// Many vendors call their suite "stable", so without an origin that name is a last resort.
	var sources, doubtful []string
	for line := range strings.Lines(targets) {
		target := strings.TrimSpace(line)
		_, suite, _ := strings.Cut(target, " ")
		release := strings.TrimSuffix(strings.TrimSuffix(suite, "-security"), "-updates")
		if !slices.Contains([]string{codename, "stable", "oldstable"}, release) {
			continue
		}
		source := fmt.Sprintf("deb [target=Packages signed-by=%s] %s main\n", hostKeyring, target)
		if slices.Contains(sources, source) || slices.Contains(doubtful, source) {
			continue
		}
		switch debians, known := isDebians[target]; {
		case debians, !known && release == codename:
			sources = append(sources, source)
		case !known:
			doubtful = append(doubtful, source)
		}
	}
	if len(sources) == 0 {
		return doubtful
	}
	return sources
}

// aptRoute runs apt with the host's settings but lists of its own, which need no
// root and can be of any architecture.
type aptRoute struct {
	folder cache.Folder
	arch   api.Arch
	// trouble is what the update complained of. It matters only if a package is
	// then missing, since one source of several may be down.
	trouble error
}

func openApt(ctx context.Context, archive Archive, arch api.Arch, sources []string) (*aptRoute, error) {
	// apt insists on owning its folders, so each user has a set.
	r := &aptRoute{folder: archive.Folder(fmt.Sprintf("apt-%d", os.Getuid()), arch), arch: arch}
	fresh := func() bool {
		info, err := os.Stat(r.folder.Path("updated"))
		return err == nil && time.Since(info.ModTime()).Abs() < listsLifetime && r.folder.Has("lists")
	}
	return r, r.folder.Fill(ctx, fresh, func() error { return r.update(ctx, sources) })
}

func (r *aptRoute) update(ctx context.Context, sources []string) error {
	defer progress.Begin(ctx, "Reading Debian's list of packages", 0).End()
	r.folder.Sweep("fetch-*", 24*time.Hour)
	err := errors.Join(
		os.MkdirAll(r.folder.Path("lists/partial"), 0o700),
		os.MkdirAll(r.folder.Path("empty"), 0o700),
		os.WriteFile(r.folder.Path("status"), nil, 0o600),
		os.WriteFile(r.folder.Path("apt.conf"), []byte(noHooks), 0o600),
		os.WriteFile(r.folder.Path("sources.list"), []byte(strings.Join(sources, "")), 0o600),
	)
	if err != nil {
		return err
	}
	if _, r.trouble = r.run(ctx, ".", "apt-get", "update", "--error-on=any"); r.trouble != nil {
		return context.Cause(ctx)
	}
	return r.folder.PutBytes("updated", nil)
}

func (r *aptRoute) find(ctx context.Context, name string) (Package, error) {
	// apt-cache fails for a name that it does not know.
	records, _ := r.run(ctx, ".", "apt-cache", "show", "--", name)
	if ctx.Err() != nil {
		return Package{}, context.Cause(ctx)
	}
	pkg, err := newest(bytes.NewReader(records), name)
	if err == nil && pkg.Name == "" {
		err = r.trouble
	}
	return pkg, err
}

func (r *aptRoute) fetch(ctx context.Context, pkg Package) (string, func(), error) {
	// apt carries on with a partial file that it finds, and verifies the whole.
	dir := "fetch-" + string(pkg.digest[:16])
	if err := os.MkdirAll(r.folder.Path(dir), 0o700); err != nil {
		return "", nil, err
	}
	deb := r.folder.Path(filepath.Join(dir, fmt.Sprintf("%s_%s_%s.deb", pkg.Name, strings.ReplaceAll(pkg.Version, ":", "%3a"), r.arch)))
	stop := showGrowth(progress.Begin(ctx, "Downloading "+pkg.Name, pkg.size), deb)
	_, err := r.run(ctx, dir, "apt-get", "download", "--", pkg.Name+"="+pkg.Version)
	stop()
	return deb, func() { _ = os.RemoveAll(r.folder.Path(dir)) }, err
}

// showGrowth reports the size of a file that another program writes.
func showGrowth(step *progress.Step, path string) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer panics.Log()
		defer close(stopped)
		defer step.End()
		for shown, last := int64(0), false; !last; {
			select {
			case <-stopping:
				last = true
			case <-time.After(100 * time.Millisecond):
			}
			if info, err := os.Stat(path); err == nil {
				step.Add(info.Size() - shown)
				shown = info.Size()
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

// run calls one of apt's programs in a subfolder and returns what it printed.
func (r *aptRoute) run(ctx context.Context, dir, program string, args ...string) ([]byte, error) {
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
	cmd.Dir, cmd.Env, cmd.Stderr = filepath.Join(state, dir), append(os.Environ(), "LC_ALL=C"), &stderr
	cmd.Env = append(cmd.Env, download.AptProxyEnv(ctx)...)
	cmd.WaitDelay = time.Second // apt's download methods outlive a kill for a moment
	stdout, err := cmd.Output()
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err == nil:
		return stdout, nil
	case strings.Contains(stderr.String(), "No space left on device"):
		return nil, errdefs.New(api.CodeNoSpace, "%s %s: the disk of %s is full", program, args[0], r.folder.Root)
	}
	complaints := regexp.MustCompile(`(?m)^E: .{0,300}`).FindAllString(stderr.String(), 3)
	return nil, errdefs.New(api.CodeUnavailable, "%s %s failed (%w): %s", program, args[0], err, strings.Join(complaints, "; ")).
		WithHint("Check that `apt-get update` works on this host. %s", mirrorHint)
}
