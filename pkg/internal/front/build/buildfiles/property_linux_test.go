package buildfiles

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/patternmatcher"

	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
)

func pick(random *rand.Rand, words string) string {
	choices := strings.Fields(words)
	return choices[random.IntN(len(choices))]
}

func randomPath(random *rand.Rand, names string) string {
	parts := make([]string, 1+random.IntN(3))
	for i := range parts {
		parts[i] = pick(random, names)
	}
	return strings.Join(parts, "/")
}

const randomNames = "a b c.go"

// randomLine is a line of a tree. Its links often try to leave the root, for the folder outside.
func randomLine(random *rand.Rand, outside string) string {
	name := randomPath(random, randomNames)
	target := pick(random, "/ .. ../outside ../../outside /a b "+outside)
	return name + pick(random, "/ =1 =2 =3 ->"+target)
}

// randomTree leaves out the lines that would clash with an earlier one.
func randomTree(random *rand.Rand, outside string) tree {
	var files tree
	isFolder := map[string]bool{}
	for range random.IntN(12) {
		line := randomLine(random, outside)
		name := path.Clean(line[:strings.IndexAny(line+"=", "=-")])
		_, clashes := isFolder[name]
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			was, exists := isFolder[dir]
			clashes = clashes || (exists && !was)
		}
		if clashes {
			continue
		}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			isFolder[dir] = true
		}
		isFolder[name] = line == name+"/"
		files = append(files, line)
	}
	return files
}

// forSeeds gives each run a folder that has the folder "outside", which must stay as it is.
func forSeeds(t *testing.T, run func(t *testing.T, random *rand.Rand, place func(tree) string, outside string)) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			untouched := tree{"a=secret"}
			dir := t.TempDir()
			outside := filepath.Join(dir, "outside")
			untouched.createIn(t, outside)
			place := func(files tree) string {
				root, err := os.MkdirTemp(dir, "root")
				must(t, err)
				files.createIn(t, root)
				return root
			}
			run(t, rand.New(rand.NewPCG(seed, 0)), place, outside)
			wantTree(t, outside, untouched)
			if beside, _ := filepath.Glob(dir + "/[abc]*"); len(beside) > 0 {
				t.Errorf("wrote %q", beside)
			}
		})
	}
}

func TestContextAndStageAgreeAndStayInside(t *testing.T) {
	guest := agenttest.Start(t)
	forSeeds(t, func(t *testing.T, random *rand.Rand, place func(tree) string, outside string) {
		source, before := place(randomTree(random, outside)), randomTree(random, outside)
		step := copyOf(pick(random, "--parents --exclude=*/a --chmod=go-r --chown=1") + " " +
			randomPath(random, ". . * a b") + " /" + randomPath(random, ". a b") + pick(random, "/ /b"))
		first, second := place(before), place(before)
		firstErr := upload(t, guest, source, first, step)
		secondErr := CopyFrom(t.Context(), guest, source, second, step)
		if (firstErr == nil) != (secondErr == nil) {
			t.Fatalf("%+v gave %v and %v", step, firstErr, secondErr)
		}
		got := readTree(t, first)
		if strings.Contains(fmt.Sprint(got, readTree(t, second)), "secret") {
			t.Error("read outside the source")
		}
		if firstErr == nil && !slices.Equal(got, readTree(t, second)) {
			t.Errorf("%+v gave %q and %q", step, got, readTree(t, second))
		}
	})
}

func TestArchivesStayInside(t *testing.T) {
	guest := agenttest.Start(t)
	forSeeds(t, func(t *testing.T, random *rand.Rand, place func(tree) string, outside string) {
		members := tree{"a->" + outside, "b->../outside"}
		for range 8 {
			members = append(members, randomLine(random, outside))
		}
		members = append(members, "c.go=>"+randomPath(random, randomNames))
		root := place(randomTree(random, outside))
		// Many such archives contradict themselves, and are refused part of the way.
		_ = upload(t, guest, contextWith(t, tarOf(t, members...)), root, copyOf("--unpack in /"))
		if got := readTree(t, root); len(got) == 0 || strings.Contains(fmt.Sprint(got), "secret") {
			t.Errorf("got %q", got)
		}
	})
}

// The walks skip folders, and --exclude has a matcher of its own. Docker's matcher is asked of every file.
func TestPatternsAgreeWithDockers(t *testing.T) {
	forSeeds(t, func(t *testing.T, random *rand.Rand, place func(tree) string, outside string) {
		var patterns []string
		for range 1 + random.IntN(3) {
			exception := strings.Repeat("!", random.IntN(2)*min(len(patterns), 1))
			patterns = append(patterns, exception+randomPath(random, "a b * ** ** *.go ? [ab] c.**"))
		}
		matcher, err := patternmatcher.New(patterns)
		must(t, err)
		dir := place(randomTree(random, outside))
		whole := open(t, dir, ContextOptions{})
		all, err := pathsOf(t, whole, ". /")
		must(t, err)

		excluding, err := pathsOf(t, whole, "--exclude="+strings.Join(patterns, " --exclude=")+" . /")
		must(t, err)
		want := slices.DeleteFunc(slices.Clone(all), func(file string) bool {
			matches, err := matcher.MatchesOrParentMatches(file)
			must(t, err)
			return matches
		})
		if !slices.Equal(excluding, want) {
			t.Errorf("--exclude of %q left %q, want %q", patterns, excluding, want)
		}

		rules := tree{"f.dockerignore=" + strings.Join(patterns, "\n")}.create(t)
		filtered := open(t, dir, ContextOptions{Dockerfile: rules + "/f"})
		ignoring, err := pathsOf(t, filtered, ". /")
		must(t, err)
		if want := slices.DeleteFunc(all, filtered.Ignores); !slices.Equal(ignoring, want) {
			t.Errorf(".dockerignore of %q left %q, want %q", patterns, ignoring, want)
		}
	})
}
