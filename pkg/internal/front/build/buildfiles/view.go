package buildfiles

import (
	"errors"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/copysource"
	"github.com/mirage/mirage/pkg/internal/filetree/inroot"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// view is a context as an inroot.Tree that lacks the ignored files.
type view struct {
	root  *inroot.Root
	rules *ignoreRules
	// folders are those that have been listed.
	folders map[string]*listing
}

type listing struct {
	verdict verdict
	names   []string
}

// leftOutError says that a path exists, but that the rules leave it out.
type leftOutError struct{ isHidden bool }

func (leftOutError) Error() string { return "it is left out of the build context" }
func (leftOutError) Unwrap() error { return fs.ErrNotExist }

func (v *view) Readlink(file string) (string, error) { return v.root.Readlink(file) }

func (v *view) Names(dir string) ([]string, error) {
	folder, err := v.list(dir)
	if err != nil {
		return nil, err
	}
	return folder.names, nil
}

func (v *view) Lstat(file string) (unix.Stat_t, error) {
	own, err := v.judge(file)
	if err != nil {
		return unix.Stat_t{}, err
	}
	stat, err := v.root.Lstat(file)
	if err != nil || !own.isIgnored {
		return stat, err
	}
	// An ignored folder is only there for the exceptions in it.
	if inroot.Type(&stat) != unix.S_IFDIR {
		return stat, leftOutError{}
	}
	names, err := v.Names(file)
	if err != nil {
		return stat, err
	}
	for _, name := range names {
		if _, err := v.Lstat(path.Join(file, name)); !hostfs.IsMissing(err) {
			return stat, err
		}
	}
	return stat, leftOutError{}
}

func (v *view) list(dir string) (*listing, error) {
	if folder, known := v.folders[dir]; known {
		return folder, nil
	}
	own, err := v.judge(dir)
	if err != nil {
		return nil, err
	}
	names, err := v.root.Names(dir)
	// An exception such as !**/*.go makes a build look into every ignored folder. One that
	// cannot be read, such as a database's, has nothing for it.
	if err != nil && (!own.isIgnored || !errors.Is(err, fs.ErrPermission)) {
		return nil, err
	}
	v.folders[dir] = &listing{verdict: own, names: names}
	return v.folders[dir], nil
}

// judge fails for a path that is left out with all that may be below it.
func (v *view) judge(file string) (verdict, error) {
	if file == "/" {
		return verdict{}, nil
	}
	folder, err := v.list(path.Dir(file))
	if err != nil {
		return verdict{}, err
	}
	// A Mac would also find the file under other spellings, which no rule matches.
	if _, found := slices.BinarySearch(folder.names, path.Base(file)); !found {
		return verdict{}, inroot.PathError("lstat", file, unix.ENOENT)
	}
	own := v.rules.judge(file[1:], folder.verdict)
	if own.isHidden || (own.isIgnored && !v.rules.mayExceptBelow(file[1:])) {
		return own, leftOutError{isHidden: own.isHidden}
	}
	return own, nil
}

// explain says what went wrong with a path of the context.
func (r *ignoreRules) explain(err error) error {
	if missing, ok := errors.AsType[*copysource.MissingError](err); ok {
		leftOut, isLeftOut := errors.AsType[leftOutError](err)
		switch {
		case r.isStandIn:
			return errdefs.New(api.CodeNotFound, "%s cannot be copied: the build has no context", missing.Error()).
				WithHint("Name the folder that has it as the context, or write the file as a here-document.")
		case !isLeftOut:
			return errdefs.New(api.CodeNotFound, "%s is not in the build context", missing.Error()).
				WithHint("A source is relative to the context, and neither .. nor a link leads out of that.")
		case leftOut.isHidden:
			return errdefs.New(api.CodeDenied, "%s is hidden from builds", missing.Error()).
				WithHint("Copy another file, or pass a credential with `RUN --mount=type=secret`.")
		default:
			return errdefs.New(api.CodeNotFound, "%s is left out by %s", missing.Error(), r.file).
				WithHint("Add the line %.300q at the end of that file.", "!"+missing.Location[1:])
		}
	}
	failure, ok := errors.AsType[*fs.PathError](err)
	if !ok {
		return err
	}
	code := errdefs.From(err).Code
	if code == api.CodeInternal {
		code = api.CodeInvalidArgument
	}
	return errdefs.New(code, "cannot read %.300q in the build context: %w", path.Join(".", failure.Path), failure.Err).
		WithHint("Repair it, or leave it out with %s.", ignoreFileName)
}
