package debian

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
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
	originOf := map[string]string{} // by "URI SUITE"
	for line := range strings.Lines(origins) {
		fields := strings.SplitN(strings.TrimSpace(line), " ", 3)
		if len(fields) == 3 {
			originOf[fields[0]+" "+fields[1]] = fields[2]
		}
	}

	// Many vendors call their suite "stable", so without an origin that name is a last resort.
	var sources, fallbacks []string
	for line := range strings.Lines(targets) {
		target := strings.TrimSpace(line)
		_, suite, _ := strings.Cut(target, " ")
		release := strings.TrimSuffix(strings.TrimSuffix(suite, "-security"), "-updates")
		if !slices.Contains([]string{codename, "stable", "oldstable"}, release) {
			continue
		}
		source := fmt.Sprintf("deb [target=Packages signed-by=%s] %s main\n", hostKeyring, target)
		if slices.Contains(sources, source) || slices.Contains(fallbacks, source) {
			continue
		}
		origin, known := originOf[target]
		switch {
		case origin == "Debian", !known && release == codename:
			sources = append(sources, source)
		case !known:
			fallbacks = append(fallbacks, source)
		}
	}
	if len(sources) == 0 {
		return fallbacks
	}
	return sources
}
