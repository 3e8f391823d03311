package gitbridge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/gitstore"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// maxKeptPacks is where Send starts afresh, since Git slows down with each pack.
const maxKeptPacks = 50

// transfer sends one repository.
type transfer struct {
	repository *hostRepository
	settings   settings
	// mirrors tells Send from Update.
	mirrors bool
	// keepsPacks says that the packs of an earlier Send hold nothing that the guest may not have.
	keepsPacks bool
	// dir is where the guest's files are put together.
	dir string

	store *gitstore.Store
	head  gitrepo.Ref
	// position is the host's, with the index as the guest gets it.
	position wire.GitPosition
	guest    wire.GitState
	request  wire.GitInstall

	notices []string
	// held is what the guest has after a Send.
	held *holdings
	// isUnfinished says that the guest's state kept it from taking all. That can change by itself.
	isUnfinished bool
}

func (t *transfer) run(ctx context.Context) (err error) {
	place := t.repository.place
	t.request.WorkTree = place.guestPath(t.repository.folder)
	t.head, err = t.repository.Head()
	if err != nil {
		return unreadableError{err}
	}
	query := wire.GitQuery{WorkTree: t.request.WorkTree, Branch: t.head.Target, WithIndex: true}
	t.guest, err = place.Agent.GitState(ctx, query)
	if err != nil {
		return err
	}
	t.request.Replace = t.mirrors || !t.guest.Exists
	if !t.request.Replace && t.guest.IDSize != t.repository.format.Size() {
		problem := t.guest.Problem
		if problem == "" {
			problem = "it uses another hash function"
		}
		t.notify("The guest's Git repository was left as it is: %s.", problem)
		t.isUnfinished = true
		return nil
	}

	if err := t.stage(ctx); err != nil {
		if ctx.Err() != nil || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
			return err
		}
		return unreadableError{err}
	}
	installed, err := place.Agent.InstallGit(ctx, t.request, t.dir)
	if err == nil && t.request.Follow != nil && !installed.Followed {
		t.notifyStayed("git is at work there")
	}
	return err
}

func (t *transfer) notify(format string, args ...any) {
	t.notices = append(t.notices, fmt.Sprintf(format, args...))
}

// stage fills dir and completes the request.
func (t *transfer) stage(ctx context.Context) error {
	prefixes := sharedRefs
	if !t.request.Replace {
		prefixes = []string{gitrepo.BranchPrefix}
	}
	refs, err := t.repository.Refs(prefixes...)
	if err != nil {
		return err
	}
	t.store, err = t.repository.openStore()
	if err != nil {
		return err
	}
	defer t.store.Close()
	index, err := buildIndex(t.repository, t.store, t.head.ID)
	if err != nil {
		return err
	}
	t.position = wire.GitPosition{
		Branch: t.head.Target,
		Commit: t.head.ID.String(),
		Index:  gitrepo.IndexDigest(index.entries),
	}

	out := staging{dir: t.dir}
	note := t.usableNote(index.leftOut)
	selection := newSelection(t.repository, t.store, t.settings.isPartial, note)
	var current []gitobject.ID
	if !t.head.ID.IsZero() {
		current = append(current, t.head.ID)
	}
	if !t.request.Replace {
		t.request.Follow = t.planFollow(ctx, refs)
	}
	takesHead := t.request.Replace || t.request.Follow != nil
	var staged []gitrepo.IndexEntry
	if takesHead {
		current = append(current, t.stageHead(&out)...)
		staged = t.stageIndex(&out, note, index)
	}
	if t.mirrors {
		t.held = newHoldings(slices.Concat(current, idsOf(refs)), index.staged)
	}
	// The index is large, and need not be in memory during the walk.
	leftOut := index.leftOut
	for _, path := range leftOut {
		selection.absent[t.repository.outermostLeftOut(path)] = true
	}
	refs, err = selection.addHistory(ctx, current, refs)
	if err != nil {
		return err
	}
	if err := selection.addEntries(staged); err != nil {
		return err
	}
	if t.request.Replace {
		t.notifyLeftOut(leftOut, (note.Partial || selection.heldBack) && !t.settings.isPartial)
	}
	if selection.since != 0 && (t.request.Replace || selection.since != note.Since) {
		t.notify("The Git history is too large to copy whole. The guest has a shallow clone that goes back to %s, "+
			"without the branches and tags that end before that.", time.Unix(selection.since, 0).Format(time.DateOnly))
	}
	return t.stageObjects(ctx, &out, selection, current, refs)
}

// usableNote returns what of an earlier transfer this one can build on.
func (t *transfer) usableNote(leftOut []string) objectsNote {
	note := readObjectsNote(t.guest)
	scope := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%d %q %q",
		t.repository.format, leftOut, t.repository.shallowCommits())))
	if !t.request.Replace {
		return note
	}
	// A mirror has exactly the host's history, and the host may have cut or deepened that.
	if !t.keepsPacks || note.Scope != scope || t.settings.isPartial || len(note.Packs) >= maxKeptPacks {
		return objectsNote{Scope: scope}
	}
	t.request.KeepPacks = note.Packs
	return note
}

// stageHead adds the files that go with HEAD. It returns the other commits that they name.
func (t *transfer) stageHead(out *staging) (pending []gitobject.ID) {
	gitDir := t.repository.GitDir
	out.write("HEAD", t.head.Encode())
	out.write(wire.GitHeadNote, encodeNote(headNote{Format: noteFormat, Position: t.position}))
	for _, name := range wire.GitPendingCommits {
		ids := t.repository.readIDs(filepath.Join(gitDir, name))
		out.writeIDs(name, ids)
		pending = append(pending, ids...)
	}
	if len(pending) > 0 {
		out.write(wire.GitPendingMessage, t.repository.readToCopy(filepath.Join(gitDir, wire.GitPendingMessage)))
	}
	for _, name := range []string{"rebase-merge", "rebase-apply"} {
		if gitrepo.StatOf(filepath.Join(gitDir, name)) != (gitrepo.Stat{}) {
			t.notify("A rebase is under way on the host. The guest has its present commit, but cannot continue it.")
		}
	}
	return pending
}

// stageIndex adds the index. It returns the entries whose content may not come with HEAD.
func (t *transfer) stageIndex(out *staging, note objectsNote, index guestIndex) []gitrepo.IndexEntry {
	t.request.Folders = index.submoduleFolders(t.repository)
	// The guest's own index knows its files, but may name objects that are about to be deleted.
	earlier, _ := readHeadNote(t.guest)
	isNoted := earlier.Index == t.position.Index && len(note.Packs) > 0
	t.request.KeepIndex = isNoted && t.guest.Position.Index == t.position.Index
	if !t.request.KeepIndex {
		index.dropStaleStats(t.repository.WorkTree)
		out.writeIndex(t.repository.format, index.entries)
	}
	switch {
	case isNoted:
		return nil
	case t.settings.isPartial:
		isAbsent := func(entry gitrepo.IndexEntry) bool { return entry.Flags&gitrepo.SkipWorktree != 0 }
		return append(slices.DeleteFunc(index.entries, isAbsent), index.staged...)
	default:
		return index.staged
	}
}

// notifyLeftOut names the files of HEAD that are left out. inHistory says that some commit has any.
func (t *transfer) notifyLeftOut(paths []string, inHistory bool) {
	const maxNamed = 3
	const effect = "The guest's history has their names but not their content, " +
		"so a command that needs it fails there, as `git log -p` can."
	switch {
	case len(paths) > maxNamed:
		named := strings.Join(paths[:maxNamed], ", ")
		t.notify("Git tracks files that are left out: %s and %d more. %s", named, len(paths)-maxNamed, effect)
	case len(paths) > 0:
		t.notify("Git tracks files that are left out: %s. %s", strings.Join(paths, ", "), effect)
	case inHistory:
		t.notify("Earlier commits have files that are left out. %s", effect)
	}
}

// stageObjects adds the pack, and the files that depend on what it holds.
func (t *transfer) stageObjects(
	ctx context.Context, out *staging, selection *selection, current []gitobject.ID, refs []gitrepo.Ref,
) error {
	earlier := selection.earlier
	note := objectsNote{
		Format:  noteFormat,
		Packs:   earlier.Packs,
		Tips:    firstDistinct(slices.Concat(current, idsOf(refs), earlier.Tips), maxNotedCommits),
		Shallow: slices.Concat(earlier.Shallow, selection.shallow),
		Since:   selection.since,
		Partial: earlier.Partial || selection.heldBack,
		Scope:   earlier.Scope,
	}
	// An update adds only to a sparse checkout that Send has made.
	var absent []byte
	if len(earlier.Absent) > 0 || (t.request.Replace && len(selection.absent) <= maxAbsentPaths) {
		absent = absentPatterns(selection.absent, earlier.Absent)
	}
	note.Absent = slices.Concat(earlier.Absent, absent)
	pack, err := out.writePack(ctx, t.repository.format, selection.chosen, note.Partial)
	if err != nil {
		return err
	}
	if pack != "" && !slices.Contains(note.Packs, pack) {
		note.Packs = append(note.Packs, pack)
	}
	out.write(wire.GitObjectsNote, encodeNote(note))

	if t.request.Replace {
		settings := t.settings.withAbsent(note.Absent)
		out.write("config", settings.encodeConfig(t.repository.format, note.Partial))
		out.write("info/exclude", settings.exclude)
		out.write("info/attributes", settings.attributes)
		out.write("info/sparse-checkout", settings.sparseCheckout)
		out.writeIDs("shallow", note.Shallow)
		out.writeRefs(refs)
		return out.err
	}
	if note.Partial && !earlier.Partial {
		out.write("config", append([]byte("\n"), gitrepo.Config{promisorSetting}.Encode()...))
	}
	out.write("info/sparse-checkout", absent)
	out.writeIDs("shallow", selection.shallow)
	for i, ref := range refs {
		refs[i].Name = wire.GitHostBranches + strings.TrimPrefix(ref.Name, gitrepo.BranchPrefix)
	}
	out.write("packed-refs", gitrepo.EncodePackedRefs(refs))
	return out.err
}

func idsOf(refs []gitrepo.Ref) (ids []gitobject.ID) {
	for _, ref := range refs {
		ids = append(ids, ref.ID)
	}
	return ids
}

// firstDistinct returns up to limit ids, without the zero ID and without repeats.
func firstDistinct(ids []gitobject.ID, limit int) (distinct []gitobject.ID) {
	seen := map[gitobject.ID]bool{{}: true}
	for _, id := range ids {
		if !seen[id] && len(distinct) < limit {
			seen[id] = true
			distinct = append(distinct, id)
		}
	}
	return distinct
}
