package ops

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/front/build/buildfiles"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// dockerfileNames are those that a context is searched for, in this order.
var dockerfileNames = []string{"Dockerfile", "dockerfile", "Containerfile"}

// buildInput is a build's Dockerfile and context. The file is read once, so the gate judges the
// one that is built.
type buildInput struct {
	// contextDir is empty for a build without a context, and path for a Dockerfile that is no file.
	contextDir, path string
	// name is what messages call the Dockerfile.
	name string
	file *dockerfile.File
	// err says why the Dockerfile cannot be built. It quotes the file, so it waits until the gate
	// has let the caller read that.
	err error
}

// resolveBuildInput makes the paths in args canonical.
func resolveBuildInput(c *Call, needs *op.Needs, args *api.ImageBuildArgs) (buildInput, error) {
	isInline := args.DockerfileText != ""
	if isInline && args.Dockerfile != "" {
		return buildInput{}, errdefs.New(api.CodeInvalidArgument, "the Dockerfile is given as a path and as a text").
			WithHint("Leave one of them out.")
	}
	if args.Context != "" || !isInline {
		args.Context = cmp.Or(args.Context, ".")
		if err := c.resolvePath(&args.Context); err != nil {
			return buildInput{}, err
		}
		needs.Reads = append(needs.Reads, args.Context)
		needs.Imply(api.FileCopy, api.FileWrite)
	}
	input := buildInput{contextDir: args.Context, name: dockerfileNames[0]}
	if input.contextDir != "" && len(c.unresolved) == 0 && c.Scope.SeesPath(input.contextDir) {
		if err := input.checkContext(c); err != nil {
			return buildInput{}, err
		}
	}
	if isInline {
		input.file, input.err = dockerfile.Parse(input.name, []byte(args.DockerfileText))
		return input, nil
	}

	if strings.Contains(args.Dockerfile, "\n") {
		return buildInput{}, errdefs.New(api.CodeInvalidArgument, "the path of the Dockerfile has several lines").
			WithHint("Give its content as dockerfile_text, or on the command line through stdin.")
	}
	args.Dockerfile = cmp.Or(args.Dockerfile, findDockerfile(c, args.Context))
	if err := c.resolvePath(&args.Dockerfile); err != nil {
		return buildInput{}, err
	}
	needs.Reads = append(needs.Reads, args.Dockerfile)
	input.path = args.Dockerfile
	input.name = strings.TrimPrefix(input.path, input.contextDir+"/")
	input.file, input.err = input.read(c)
	return input, nil
}

// findDockerfile returns the usual path if the context has none.
func findDockerfile(c *Call, contextDir string) string {
	for _, name := range dockerfileNames {
		path := filepath.Join(contextDir, name)
		if _, err := os.Lstat(path); err == nil && c.Scope.SeesPath(contextDir) {
			return path
		}
	}
	return filepath.Join(contextDir, dockerfileNames[0])
}

func (in buildInput) read(c *Call) (*dockerfile.File, error) {
	if len(c.unresolved) > 0 || !c.Scope.SeesPath(in.path) {
		return nil, errdefs.New(api.CodeDenied, "%s is outside your folders", in.path)
	}
	if err := errors.Join(fileserver.CheckOutside(in.path, c.Home.PrivateDirs()), checkSteady(c, in.path)); err != nil {
		return nil, err
	}
	if info, err := os.Stat(in.path); hostfs.IsMissing(err) || err == nil && !info.Mode().IsRegular() {
		return nil, errdefs.New(api.CodeNotFound, "there is no file %s", in.path).
			WithHint("Name the folder that has the Dockerfile, or the file itself with -f (dockerfile). " +
				"That path does not start from the context.")
	}
	content, err := textfile.ReadFile(in.path, api.MaxDockerfileSize)
	if err != nil {
		return nil, err
	}
	return dockerfile.Parse(in.name, content)
}

func (in buildInput) checkContext(c *Call) error {
	if err := fileserver.CheckOutside(in.contextDir, c.Home.PrivateDirs()); err != nil {
		return err
	}
	if info, err := os.Stat(in.contextDir); hostfs.IsMissing(err) || err == nil && !info.IsDir() {
		return errdefs.New(api.CodeNotFound, "the context %s is no folder", in.contextDir).
			WithHint("Name the folder that COPY is to read, and the Dockerfile with -f (dockerfile). " +
				"Clone a repository or unpack an archive first.")
	}
	return checkSteady(c, in.contextDir)
}

// origin is what the image says that it was made from.
func (in buildInput) origin() string { return cmp.Or(in.path, in.name) }

// openedContext is a context less what its caller may not read.
type openedContext struct {
	*buildfiles.Context
	notices []string
	close   func()
}

func (in buildInput) openContext(c *Call) (openedContext, error) {
	if in.contextDir == "" {
		return openEmptyContext(c)
	}
	if err := in.checkContext(c); err != nil {
		return openedContext{}, err
	}
	screened, err := screenFolder(c, in.contextDir)
	if err != nil {
		return openedContext{}, err
	}
	credentials := slices.Concat(screened.found.Files, screened.found.GitConfigs)
	hide, err := hiddenInContext(c, in.contextDir, credentials)
	if err != nil {
		return openedContext{}, err
	}
	files, err := buildfiles.OpenContext(in.contextDir, buildfiles.ContextOptions{
		Dockerfile:  in.path,
		Hide:        hide,
		DigestCache: c.Home.BuildCache().DigestsFile(in.contextDir),
	})
	if err != nil {
		return openedContext{}, err
	}
	opened := openedContext{Context: files, close: func() { _ = files.Close() }}
	credentials = slices.DeleteFunc(credentials, func(path string) bool {
		return files.Ignores(strings.TrimPrefix(path, in.contextDir+"/")) // nobody will miss it
	})
	if len(credentials) > 0 {
		opened.notices = []string{fmt.Sprintf("The context lacks these credential files: %s. "+
			"A step can use a stored secret with `RUN --mount=type=secret`.", quoteBelow(in.contextDir, credentials))}
	}
	return opened, nil
}

// hiddenInContext returns a test for what a person has hidden from the caller, for some credential
// files, and for Mirage's own state. It is nil if there is none of those.
func hiddenInContext(c *Call, contextDir string, credentials []string) (func(string) bool, error) {
	globs, err := hiddenIn(c, contextDir)
	if err != nil {
		return nil, err
	}
	paths := slices.Clone(credentials)
	for _, private := range c.Home.PrivateDirs() {
		if resolved, err := filepath.EvalSymlinks(private); err == nil {
			paths = append(paths, resolved)
		}
	}
	for _, path := range paths {
		if names, isInside := hostfs.NamesBelow(contextDir, path); isInside {
			globs = append(globs, "/"+pathfilter.Quote(strings.Join(names, "/")))
		}
	}
	if len(globs) == 0 {
		return nil, nil
	}
	return fileserver.Hides(globs)
}

func openEmptyContext(c *Call) (openedContext, error) {
	empty, err := c.Home.Stage()
	if err != nil {
		return openedContext{}, err
	}
	files, err := buildfiles.OpenContext(empty.Dir, buildfiles.ContextOptions{IsStandIn: true})
	if err != nil {
		empty.Discard()
		return openedContext{}, err
	}
	return openedContext{Context: files, close: func() {
		_ = files.Close()
		empty.Discard()
	}}, nil
}
