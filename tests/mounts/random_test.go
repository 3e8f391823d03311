package mounts_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first random history")
	histories = flag.Uint64("histories", 1, "how many random histories to play")
	rounds    = flag.Int("rounds", 8, "how often the guest and the host take turns in each")
)

const (
	guestOperations = 60
	hostOperations  = 10
)

func testRandomOperations(b box) {
	for seed := *firstSeed; seed < *firstSeed+*histories; seed++ {
		b.run(fmt.Sprint("seed ", seed), func(b box) { playHistory(b, seed) })
	}
}

// history makes the same calls in a mount and on the guest's disk, whose answers are the right ones.
type history struct {
	box
	seed uint64
	// played lists the calls so far, with the disk's answers.
	played []string
}

func playHistory(b box, seed uint64) {
	disk, mount, host := b.diskProcess(), b.guestProcess(), b.hostProcess()
	h := history{box: b, seed: seed}
	g := generator{Rand: rand.New(rand.NewPCG(seed, 0)), folders: []string{"."}}
	const tree = "tree ."
	for round := range *rounds {
		calls := append(g.operations(guestOperations, g.guestOperation), tree)
		answers := disk.ask(calls...)
		last := len(calls) - 1
		// Every other round leaves the guest's caches as incomplete as its calls did.
		if round%2 == 0 && round != *rounds-1 {
			h.compare(mount, calls[:last], answers)
		} else {
			h.compare(mount, calls, answers)
		}
		h.compare(host, calls[last:], answers[last:])
		g.learn(answers[last])

		calls = append(g.operations(hostOperations, g.hostOperation), tree)
		answers = disk.ask(calls...)
		h.compare(host, calls, answers)
		g.learn(answers[len(answers)-1])
	}
}

func (h *history) compare(p process, calls, wanted []string) {
	for i, got := range p.ask(calls...) {
		if got == wanted[i] {
			h.played = append(h.played, fmt.Sprintf("%s: %s => %.60s", p.place, calls[i], got))
			continue
		}
		gotParts, wantedParts := strings.Split(got, "; "), strings.Split(wanted[i], "; ")
		h.t.Fatalf("%s\n\n%s: %s\n\tgot         %q\n\tthe disk has %q\n"+
			"Repeat it with: go test ./tests/mounts -run TestMounts/random -seed %d -rounds %d",
			strings.Join(h.played, "\n"), p.place, calls[i],
			without(gotParts, wantedParts), without(wantedParts, gotParts), h.seed, *rounds)
	}
}

// without keeps a message about two trees to the entries that differ.
func without(all, others []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(entry string) bool { return slices.Contains(others, entry) })
}

// generator makes random calls, mostly on paths that existed a moment ago, so that most succeed.
type generator struct {
	*rand.Rand
	files, folders []string
}

// learn takes the paths from an answer to the call tree.
func (g *generator) learn(tree string) {
	g.files, g.folders = nil, nil
	for entry := range strings.SplitSeq(tree, "; ") {
		fields := strings.Fields(entry)
		if fields[1] == "folder" {
			g.folders = append(g.folders, fields[0])
		} else {
			g.files = append(g.files, fields[0])
		}
	}
}

func (g *generator) operations(count int, next func() string) []string {
	var script strings.Builder
	for range count {
		script.WriteString(next() + "\n")
	}
	calls, _ := parseScript(script.String())
	return calls
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *generator) name() string { return g.pick("a", "b", "c", "d", "e", "f") }

// anyPath may exist or not. No path or link has "..", so all stay inside the test's folder.
func (g *generator) anyPath() string { return path.Join(g.pick(g.folders...), g.name()) }

func (g *generator) file() string {
	if len(g.files) == 0 || g.IntN(8) == 0 {
		return g.anyPath()
	}
	return g.pick(g.files...)
}

// newFile returns a path that later calls will take for a file's.
func (g *generator) newFile() string {
	g.files = append(g.files, g.anyPath())
	return g.files[len(g.files)-1]
}

func (g *generator) entry() string {
	if len(g.folders) > 1 && g.IntN(3) == 0 {
		return g.pick(g.folders[1:]...)
	}
	return g.file()
}

// size is within a page, a few pages, or more than one request carries.
func (g *generator) size() int { return 1 + g.IntN([]int{20, 20, 10_000, 10_000, 300_000}[g.IntN(5)]) }

func (g *generator) data() string { return fmt.Sprintf("%03x*%d", g.IntN(1<<12), 1+g.size()/3) }

// mode keeps the owner's rights, which a host's user other than root needs.
func (g *generator) mode() string { return fmt.Sprintf("%#o", 0o700|g.IntN(0o100)) }

// expand replaces each word in capitals with a random value of that kind. FD is one descriptor.
func (g *generator) expand(template, descriptor string) string {
	values := map[string]func() string{
		"FD":     func() string { return descriptor },
		"FILE":   g.file,
		"NEW":    g.newFile,
		"ANY":    g.anyPath,
		"ENTRY":  g.entry,
		"FOLDER": func() string { return g.pick(g.folders...) },
		"TARGET": func() string { return g.pick(g.name(), g.name()+"/"+g.name()) },
		"DATA":   g.data,
		"MODE":   g.mode,
		"SIZE":   func() string { return fmt.Sprint(g.size() - 1) },
		"TIME":   func() string { return fmt.Sprint(g.IntN(1e9), g.IntN(1e9)) },
		"XATTR":  func() string { return g.pick("user.a", "user.b") },
		"VALUE":  g.name,
		"FLAGS": func() string {
			return g.pick("rdwr", "rdwr", "rdwr", "rdonly", "wronly") + g.pick("", "", ",append", ",trunc", ",nofollow")
		},
	}
	words := strings.Fields(template)
	for i, word := range words {
		if value := values[word]; value != nil {
			words[i] = value()
		}
	}
	return strings.Join(words, " ")
}

// pathChanges are what both the guest and the host do.
var pathChanges = []string{
	"put NEW DATA", "put NEW DATA", "put FILE DATA", "append FILE DATA", "overwrite FILE DATA", "truncate FILE SIZE",
	"mkdir ANY", "mkdir ANY", "rmdir ENTRY", "rmdir FOLDER",
	"unlink FILE", "unlink FILE", "link FILE NEW", "symlink TARGET ANY",
	"rename FILE NEW", "rename ENTRY ANY", "rename ENTRY ENTRY", "rename ENTRY ANY noreplace",
	"rename ENTRY ENTRY exchange", "chmod ENTRY MODE", "utime ENTRY TIME",
	"setxattr ENTRY XATTR VALUE", "setxattr ENTRY XATTR VALUE create", "removexattr ENTRY XATTR",
}

var guestOnly = []string{
	"open FD FILE FLAGS", "open FD FILE FLAGS", "open FD FILE FLAGS", "open FD NEW rdwr,creat MODE",
	"open FD NEW rdwr,creat,excl", "open FD FOLDER rdwr,tmpfile", "flink FD NEW", "close FD",
	"write FD DATA", "pwrite FD SIZE DATA", "read FD SIZE", "pread FD SIZE SIZE", "pread FD 0 1000000",
	"lseek FD SIZE", "ftruncate FD SIZE", "fchmod FD MODE", "fstat FD type mode size links age",
	"map FD | peek FD | unmap FD", "map FD | poke FD SIZE DATA | unmap FD",
	"cat FILE", "cat ANY", "stat ENTRY type mode size links age", "stat ANY type size", "access ENTRY x",
	"readlink FILE", "ls FOLDER", "listxattr ENTRY",
}

func (g *generator) guestOperation() string {
	return g.expand(g.pick(slices.Concat(pathChanges, guestOnly)...), g.pick("fd1", "fd2", "fd3", "fd4"))
}

func (g *generator) hostOperation() string {
	const throughMapping = "open FD FILE rdwr | map FD | poke FD SIZE DATA | unmap FD | close FD"
	return g.expand(g.pick(slices.Concat(pathChanges, []string{throughMapping})...), "host")
}
