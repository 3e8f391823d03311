// Package filesystem answers what E2B's SDKs ask of a sandbox's files: the service
// filesystem.Filesystem, and the route /files.
package filesystem

import (
	"context"
	"path"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

const (
	// maxListed and maxListedBytes bound a listing, which travels in one message.
	maxListed      = 100_000
	maxListedBytes = 32 << 20
	// maxDepth is the deepest that file_stat goes.
	maxDepth = 256
)

// Register adds the routes.
func Register(mux *envd.Mux) { register(mux, newWatchers(watcherIdleLimit)) }

func register(mux *envd.Mux, watchers *watchers) {
	const service = "/filesystem.Filesystem/"
	envd.Unary(mux, service+"Stat", stat)
	envd.Unary(mux, service+"MakeDir", makeDir)
	envd.Unary(mux, service+"Move", move)
	envd.Unary(mux, service+"ListDir", listDir)
	envd.Unary(mux, service+"Remove", remove)
	envd.Streaming(mux, service+"WatchDir", watchDir)
	envd.Unary(mux, service+"CreateWatcher", watchers.create)
	envd.Unary(mux, service+"GetWatcherEvents", watchers.poll)
	envd.Unary(mux, service+"RemoveWatcher", watchers.remove)
	envd.Plain(mux, "GET /files", download)
	envd.Plain(mux, "POST /files", upload)
}

func userOf(sandbox envd.Sandbox) api.FileUserArg { return api.FileUserArg{User: sandbox.User} }

// resolveGiven is Sandbox.Resolve where an empty path is a mistake. It would stand for a user's
// whole home.
func resolveGiven(sandbox envd.Sandbox, name string) (string, error) {
	if name == "" {
		return "", errdefs.New(api.CodeInvalidArgument, "the path is empty").WithHint("Name a file or a folder.")
	}
	return sandbox.Resolve(name), nil
}

func statArgs(sandbox envd.Sandbox, name string) api.FileStatArgs {
	return api.FileStatArgs{Name: sandbox.VM, Path: sandbox.Resolve(name), FileUserArg: userOf(sandbox)}
}

func stat(ctx context.Context, sandbox envd.Sandbox, request *pathRequest) (*entryReply, error) {
	file, err := op.Await(ctx, sandbox.Caller, api.FileStat, statArgs(sandbox, request.Path))
	if err != nil {
		return nil, err
	}
	return &entryReply{Entry: entryOf(file.FileDetails)}, nil
}

// makeDir fails for a folder that exists, which is how the SDKs learn that they did not make it.
func makeDir(ctx context.Context, sandbox envd.Sandbox, request *pathRequest) (*entryReply, error) {
	existing, err := stat(ctx, sandbox, request)
	switch {
	case err == nil && existing.Entry.Type == typeDirectory:
		return nil, errdefs.New(api.CodeAlreadyExists, "the folder %s exists", existing.Entry.Path).
			WithHint("Use it as it is.")
	case err == nil:
		return nil, errNotFolder(existing.Entry.Path)
	case !errdefs.Is(err, api.CodeNotFound):
		return nil, err
	}
	args := api.FileWriteArgs{
		Name:        sandbox.VM,
		Path:        sandbox.Resolve(request.Path),
		Folder:      true,
		FileUserArg: userOf(sandbox),
	}
	made, err := op.Await(ctx, sandbox.Caller, api.FileWrite, args)
	if err != nil {
		return nil, err
	}
	return &entryReply{Entry: entryOf(api.FileDetails{FileEntry: made.FileEntry})}, nil
}

func errNotFolder(name string) error {
	return errdefs.New(api.CodeInvalidArgument, "%s exists, and is not a folder", name).
		WithHint("Give the path of a folder.")
}

func move(ctx context.Context, sandbox envd.Sandbox, request *moveRequest) (*entryReply, error) {
	from, err := resolveGiven(sandbox, request.Source)
	if err != nil {
		return nil, err
	}
	to, err := resolveGiven(sandbox, request.Destination)
	if err != nil {
		return nil, err
	}
	args := api.FileMoveArgs{Name: sandbox.VM, From: from, Path: to, FileUserArg: userOf(sandbox)}
	moved, err := op.Await(ctx, sandbox.Caller, api.FileMove, args)
	if err != nil {
		return nil, err
	}
	return &entryReply{Entry: entryOf(moved.FileDetails)}, nil
}

func listDir(ctx context.Context, sandbox envd.Sandbox, request *listRequest) (*listReply, error) {
	args := statArgs(sandbox, request.Path)
	args.Depth = min(max(int(request.Depth), 1), maxDepth)
	reply := &listReply{}
	size := 0
	for {
		page, err := op.Await(ctx, sandbox.Caller, api.FileStat, args)
		if err != nil {
			return nil, err
		}
		if entryOf(page.FileDetails).Type != typeDirectory {
			return nil, errNotFolder(page.Path)
		}
		for _, file := range page.Entries {
			file.Path = path.Join(page.Path, file.Path)
			listed := entryOf(file)
			size += listed.cost()
			if len(reply.Entries) == maxListed || size > maxListedBytes {
				const format = "the listing of %s has more than %d entries or %d MiB"
				return nil, errdefs.New(api.CodeLimitExceeded, format, page.Path, maxListed, maxListedBytes>>20).
					WithHint("List less deeply, or run `find` as a command.")
			}
			reply.Entries = append(reply.Entries, listed)
		}
		if page.NextCursor == "" {
			return reply, nil
		}
		args.Cursor = page.NextCursor
	}
}

// remove succeeds for a path that does not exist.
func remove(ctx context.Context, sandbox envd.Sandbox, request *pathRequest) (*envd.Empty, error) {
	name, err := resolveGiven(sandbox, request.Path)
	if err != nil {
		return nil, err
	}
	args := api.FileDeleteArgs{Name: sandbox.VM, Path: name, Recursive: true, FileUserArg: userOf(sandbox)}
	_, err = op.Await(ctx, sandbox.Caller, api.FileDelete, args)
	if err != nil && !errdefs.Is(err, api.CodeNotFound) {
		return nil, err
	}
	return &envd.Empty{}, nil
}
