// Package compat_test holds today's programs to what each release promised: whatever
// it stored opens whole, and nothing that it documented goes without an upgrade step.
package compat_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// releases gets a line for each release.
var releases = []release{
	{heading: "Release 1", commit: "d69049a7d80648d5d1ca977cea408542e8e65706"},
}

type release struct {
	// heading is the release's in CHANGELOG.md.
	heading string
	// commit is the full hash, which `git fetch` needs.
	commit string
}

func (r release) version() string { return "release-" + r.commit[:12] }

// git runs a command that needs the release's commit, and returns its output.
func (r release) git(ctx context.Context, args ...string) (string, error) {
	if _, err := run(ctx, "git", "cat-file", "-e", r.commit+"^{commit}"); err != nil {
		return "", fmt.Errorf("this clone lacks the commit of %s. Get it with `git fetch origin %s`, "+
			"or set fetch-depth: 0 for actions/checkout: %w", r.heading, r.commit, err)
	}
	return run(ctx, "git", args...)
}

// build returns the release's mirage, which is built once and then cached.
func (r release) build(t *testing.T) string {
	bin := rig.CachedFixture(t, r.version(), func(ctx context.Context, bin string) error {
		source := t.TempDir()
		archive := filepath.Join(source, "source.tar")
		if _, err := r.git(ctx, "archive", "--output", archive, r.commit); err != nil {
			return err
		}
		if _, err := run(ctx, "tar", "-xf", archive, "-C", source); err != nil {
			return err
		}
		_, err := run(ctx, "make", "-C", source, "native", "BIN="+bin, "VERSION="+r.version())
		return err
	})
	return filepath.Join(bin, "mirage")
}

// homes returns one new state directory twice: as the release uses it, and as
// today's programs do.
func (r release) homes(t *testing.T) (old, today *rig.Home) {
	today = rig.New(t)
	return r.in(t, today), today
}

// in returns a state directory as the release uses it.
func (r release) in(t *testing.T, today *rig.Home) *rig.Home {
	old := today.In(t)
	old.Program = r.build(t)
	// With downloads of its own, it cannot pick up a default image that today's made.
	cache := "MIRAGE_CACHE=" + filepath.Join(rig.CacheDir(), r.version()+"-downloads")
	old.Env = append(slices.Clone(today.Env), cache)
	return old
}

// run runs a program at the root of the checkout.
func run(ctx context.Context, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = rig.Checkout()
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %q: %w\n%s", program, args, err, &stderr)
	}
	return string(output), nil
}

func readFile(t *testing.T, elements ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(elements...))
	rig.Must(t, err)
	return string(text)
}

func TestAMissingCommitSaysHowToFetchIt(t *testing.T) {
	absent := release{heading: "Release 0", commit: strings.Repeat("1", 40)}
	_, err := absent.git(t.Context(), "show", absent.commit)
	rig.Contains(t, fmt.Sprint(err), "git fetch origin "+absent.commit)
}
