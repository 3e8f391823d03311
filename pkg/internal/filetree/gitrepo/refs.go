package gitrepo

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
)

// BranchPrefix begins the full name of a branch.
const BranchPrefix = "refs/heads/"

const (
	// maxPackedRefsSize is about a million refs.
	maxPackedRefsSize = 128 << 20
	// maxSymbolicDepth is as far as Git follows symbolic refs.
	maxSymbolicDepth = 5
)

// Ref is a branch, a tag or HEAD.
type Ref struct {
	Name string
	// Target is the ref that a symbolic ref stands for.
	Target string
	// ID is zero for a branch that has no commit yet.
	ID gitobject.ID
}

// Encode returns the content of the ref's own file.
func (r Ref) Encode() []byte {
	if r.Target != "" {
		return []byte("ref: " + r.Target + "\n")
	}
	return []byte(r.ID.String() + "\n")
}

// IsRefName reports whether `git check-ref-format` takes a full name.
func IsRefName(name string) bool {
	isForbidden := func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune(`~^:?*[\`, r) }
	if strings.ContainsFunc(name, isForbidden) || !strings.Contains(name, "/") {
		return false
	}
	if strings.Contains(name, "..") || strings.Contains(name, "@{") || strings.HasSuffix(name, ".") {
		return false
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part[0] == '.' || strings.HasSuffix(part, lockSuffix) {
			return false
		}
	}
	return true
}

// HasReftable reports whether the refs are in a format that this package cannot read.
func (r Repository) HasReftable() bool {
	storage := r.OwnConfig().Get("extensions.refstorage")
	return storage != "" && storage != "files"
}

var errBadRef = errors.New("it is not a valid ref")

func readLooseRef(dir, name string) (Ref, error) {
	path := filepath.Join(dir, name)
	content, err := ReadFile(path, MaxPointerSize)
	if err != nil {
		return Ref{}, err
	}
	text := strings.TrimSpace(string(content))
	if id, ok := gitobject.ParseID(text); ok {
		return Ref{Name: name, ID: id}, nil
	}
	target, isSymbolic := strings.CutPrefix(text, "ref:")
	target = strings.TrimSpace(target)
	if !isSymbolic || !strings.HasPrefix(target, "refs/") || !IsRefName(target) {
		return Ref{}, fmt.Errorf("cannot read %s: %w", path, errBadRef)
	}
	return Ref{Name: name, Target: target}, nil
}

// Head returns HEAD, with the commit that it leads to.
func (r Repository) Head() (Ref, error) {
	head, err := readLooseRef(r.GitDir, "HEAD")
	if err != nil || head.Target == "" {
		return head, err
	}
	head.ID, err = r.ResolveRef(head.Target)
	return head, err
}

// ResolveRef returns what a full name leads to, which is zero if it does not exist.
func (r Repository) ResolveRef(name string) (gitobject.ID, error) {
	for range maxSymbolicDepth {
		ref, err := readLooseRef(r.CommonDir, name)
		if errors.Is(err, fs.ErrNotExist) {
			return r.resolvePacked(name)
		}
		if err != nil || ref.Target == "" {
			return ref.ID, err
		}
		name = ref.Target
	}
	return gitobject.ID{}, fmt.Errorf("cannot follow %s: %w", name, errBadRef)
}

func (r Repository) resolvePacked(name string) (gitobject.ID, error) {
	packed, err := r.PackedRefs()
	for _, ref := range packed {
		if ref.Name == name {
			return ref.ID, nil
		}
	}
	return gitobject.ID{}, err
}

// Refs returns the refs below prefixes such as "refs/tags/", sorted. A symbolic ref has no
// ID. As in Git, broken refs are passed over.
func (r Repository) Refs(prefixes ...string) ([]Ref, error) {
	// Git packs a ref before it deletes the file, so in this order none is missed.
	refs := map[string]Ref{}
	for _, name := range r.LooseRefNames(prefixes...) {
		if ref, err := readLooseRef(r.CommonDir, name); err == nil {
			refs[name] = ref
		}
	}
	packed, err := r.PackedRefs()
	if err != nil {
		return nil, err
	}
	for _, ref := range packed {
		_, isLoose := refs[ref.Name]
		isBelow := func(prefix string) bool { return strings.HasPrefix(ref.Name, prefix) }
		if !isLoose && slices.ContainsFunc(prefixes, isBelow) {
			refs[ref.Name] = ref
		}
	}
	return slices.SortedFunc(maps.Values(refs), compareNames), nil
}

func compareNames(a, b Ref) int { return strings.Compare(a.Name, b.Name) }

// LooseRefNames returns the refs below the prefixes that have a file of their own.
func (r Repository) LooseRefNames(prefixes ...string) (names []string) {
	for _, prefix := range prefixes {
		top := filepath.Join(r.CommonDir, prefix) + "/"
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			name := prefix + strings.TrimPrefix(path, top)
			if err == nil && !entry.IsDir() && IsRefName(name) {
				names = append(names, name)
			}
			return nil
		})
	}
	return names
}

// PackedRefs returns the refs in the file packed-refs.
func (r Repository) PackedRefs() ([]Ref, error) {
	content, err := ReadFile(filepath.Join(r.CommonDir, "packed-refs"), maxPackedRefsSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var refs []Ref
	for line := range strings.SplitSeq(string(content), "\n") {
		digits, name, _ := strings.Cut(line, " ")
		if id, ok := gitobject.ParseID(digits); ok && IsRefName(name) {
			refs = append(refs, Ref{Name: name, ID: id})
		}
	}
	return refs, nil
}

// EncodePackedRefs returns a packed-refs file. It leaves out symbolic refs, which cannot be packed.
func EncodePackedRefs(refs []Ref) []byte {
	content := []byte("# pack-refs with: sorted \n")
	for _, ref := range slices.SortedFunc(slices.Values(refs), compareNames) {
		if ref.Target == "" {
			content = fmt.Appendf(content, "%s %s\n", ref.ID, ref.Name)
		}
	}
	return content
}
