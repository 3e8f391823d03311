package ops

import (
	"cmp"
	"context"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	globCharacters = "*?[{"
	maxGlobMatches = 100_000
)

// guestSource is what a copy takes from a guest: one path, or all that match a glob.
type guestSource struct {
	agent  *agentclient.Client
	filter pathfilter.Filter
	// written is the path or the glob as the caller gave it.
	written string
	paths   []string
}

// findGuestSource expands a glob, unless a file has exactly that name.
func findGuestSource(
	ctx context.Context, agent *agentclient.Client, written string, filter pathfilter.Filter,
) (guestSource, error) {
	source := guestSource{agent: agent, filter: filter, written: written, paths: []string{written}}
	if !strings.ContainsAny(written, globCharacters) {
		return source, nil
	}
	_, err := agent.ListFiles(ctx, wire.ListFiles{Path: written})
	if !errdefs.Is(err, api.CodeNotFound) {
		return source, err
	}
	source.paths, err = source.expand(ctx)
	if err != nil {
		return source, err
	}
	if len(source.paths) == 0 {
		return source, errdefs.New(api.CodeNotFound, "nothing in the guest matches %.200q", written).
			WithHint("See what is there with `mirage file ls` (file_list).")
	}
	return source, source.checkNamesDiffer()
}

func (s guestSource) expand(ctx context.Context) (matches []string, err error) {
	folder, _ := path.Split(s.written[:strings.IndexAny(s.written, globCharacters)])
	glob := "/" + s.written[len(folder):]
	wanted, err := pathfilter.Compile(glob)
	if err != nil {
		return nil, err
	}
	request := wire.ListFiles{
		Path:   cmp.Or(folder, "."),
		Glob:   glob,
		Filter: s.filter,
		Page:   wire.Page{Items: 1000, Bytes: 1 << 20},
	}
	// latest is the last match, whose content is copied with it.
	latest := ""
	for listed := 0; listed <= maxGlobMatches; {
		listing, err := s.agent.ListFiles(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, entry := range listing.Entries {
			request.After = entry.Path
			// The names become those of the copy, so the guest must not choose them freely.
			isMatch := fs.ValidPath(entry.Path) && entry.Path != "." && wanted.Match(entry.Path, entry.Mode.IsDir())
			if !isMatch || isHiddenFrom(glob, entry.Path) || strings.HasPrefix(entry.Path, latest+"/") {
				continue
			}
			latest = entry.Path
			matches = append(matches, cmp.Or(folder, "./")+entry.Path)
		}
		listed += len(listing.Entries)
		if !listing.More {
			return matches, nil
		}
	}
	return nil, errdefs.New(api.CodeLimitExceeded, "%.200q matches more than %d files", s.written, maxGlobMatches).
		WithHint("Copy their folder, and leave the rest out with --exclude (exclude).")
}

// isHiddenFrom follows the shell, where only a glob with a dot matches a name that begins with one.
func isHiddenFrom(glob, match string) bool {
	spellsDot := strings.Contains(glob, "/.") || strings.Contains(glob, "{.") || strings.Contains(glob, ",.")
	return !spellsDot && strings.Contains("/"+match, "/.")
}

func (s guestSource) checkNamesDiffer() error {
	byName := func(a, b string) int { return strings.Compare(path.Base(a), path.Base(b)) }
	sorted := slices.SortedStableFunc(slices.Values(s.paths), byName)
	for i := 1; i < len(sorted); i++ {
		if byName(sorted[i-1], sorted[i]) == 0 {
			const format = "%.200q and %.200q both match, and one would replace the other"
			return errdefs.New(api.CodeInvalidArgument, format, sorted[i-1], sorted[i]).
				WithHint("Copy a folder that holds both, or each by itself.")
		}
	}
	return nil
}

// name is what the copy is called if it lands in a folder. Several matches have no name, and land
// as the content of a folder does.
func (s guestSource) name() string {
	if len(s.paths) > 1 {
		return ""
	}
	return guestNameOf(s.paths[0])
}

func guestNameOf(guestPath string) string {
	name := archive.NameOf(guestPath)
	if path.Clean(guestPath) == "~" && name != "" {
		return "home" // a folder called ~ is dangerous to delete
	}
	return name
}

// pack writes the source as one stream for archive.Unpack.
func (s guestSource) pack(ctx context.Context, w io.Writer) (archive.Report, error) {
	step := progress.Begin(ctx, "Copying "+s.written, 0)
	defer step.End()
	relay := archive.NewRelay(io.MultiWriter(w, step))
	request := wire.Pack{Filter: s.filter, Pieces: true}
	if len(s.paths) == 1 {
		return s.relayAll(ctx, relay, request, func(string) string { return "" })
	}
	if err := relay.BeginFolder(); err != nil {
		return archive.Report{}, err
	}
	return s.relayAll(ctx, relay, request, guestNameOf)
}

// writeTar writes the source as an ordinary tar.
func (s guestSource) writeTar(ctx context.Context, w io.Writer) (archive.Report, error) {
	return s.relayAll(ctx, archive.NewTarRelay(w), wire.Pack{Filter: s.filter}, guestNameOf)
}

func (s guestSource) relayAll(
	ctx context.Context, relay *archive.Relay, request wire.Pack, nameOf func(path string) string,
) (archive.Report, error) {
	var skipped archive.Report
	for _, request.Path = range s.paths {
		packed, err := s.agent.Pack(ctx, request, func(stream io.Reader) error {
			return relay.Add(stream, nameOf(request.Path))
		})
		if err != nil {
			return archive.Report{}, err
		}
		if len(s.paths) > 1 {
			packed.MoveBelow(nameOf(request.Path))
		}
		skipped.AddSkipped(packed)
	}
	report, err := relay.Close()
	report.AddSkipped(skipped)
	return report, err
}

// stage copies the source to a private target on the host.
func (s guestSource) stage(ctx context.Context, target archive.Target) (archive.Staged, archive.Report, error) {
	if len(s.paths) == 1 {
		return s.agent.CopyOut(ctx, wire.Pack{Path: s.paths[0], Filter: s.filter, Pieces: true}, target)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reader, writer := io.Pipe()
	defer reader.Close()
	sent := make(chan archive.Report, 1)
	go func() {
		defer close(sent)
		writer.CloseWithError(panics.Catch(func() error {
			report, err := s.pack(ctx, writer)
			sent <- report
			return err
		}))
	}()
	staged, received, err := archive.Stage(reader, target)
	if err != nil {
		return staged, received, err
	}
	received.AddSkipped(<-sent)
	return staged, received, nil
}
