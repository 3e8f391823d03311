package ops

import (
	"context"
	"io"
	"path"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/decompress"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// This file has the copies whose host side is the caller's input or output, and no path.

// resolveStreamCopy checks such a copy, and adds its work to needs.
func resolveStreamCopy(c *Call, needs *op.Needs, args api.FileCopyArgs) error {
	isIn := args.Direction == api.CopyIn
	isAttached := c.Streams.HasInput()
	if !isIn {
		isAttached = c.Streams.TakesOutput() && args.Stream == api.TarStream
	}
	switch {
	case !isAttached:
		return errdefs.New(api.CodeInvalidArgument, "only the command line can copy a stream").
			WithHint("Give a host_path, and leave stream out.")
	case isIn && (args.Gitignore || len(args.Exclude) > 0):
		return errdefs.New(api.CodeInvalidArgument, "a stream is copied in whole").
			WithHint("Leave out --exclude (exclude) and --gitignore (gitignore), and filter where the stream is made.")
	case isIn:
		needs.Imply(api.FileWrite)
	default:
		needs.Imply(api.FileRead)
	}
	return nil
}

func copyStream(
	ctx context.Context, c *Call, agent *agentclient.Client, args api.FileCopyArgs,
) (api.CopyResult, error) {
	switch {
	case args.Direction == api.CopyOut:
		return copyToTar(ctx, c, agent, args)
	case args.Stream == api.TarStream:
		return copyFromTar(ctx, c, agent, args)
	default:
		return copyFromPipe(ctx, c, agent, args)
	}
}

func copyToTar(
	ctx context.Context, c *Call, agent *agentclient.Client, args api.FileCopyArgs,
) (api.CopyResult, error) {
	source, err := findFilteredSource(ctx, agent, args)
	if err != nil {
		return api.CopyResult{}, err
	}
	report, err := source.writeTar(ctx, c.Streams.Stdout)
	return newCopyResult(args.GuestPath, args.HostPath, report), err
}

// findFilteredSource is for a copy that the host cannot examine before it lands. It refuses a
// filter that an older agent would apply wrongly.
func findFilteredSource(ctx context.Context, agent *agentclient.Client, args api.FileCopyArgs) (guestSource, error) {
	if args.Gitignore || len(args.Exclude) > 0 {
		isOldAgent, err := agent.CopiesOnlyPlainTar(ctx)
		if err != nil {
			return guestSource{}, err
		}
		if isOldAgent {
			return guestSource{}, oldAgentCannot("filter a copy as Git does")
		}
	}
	return findGuestSource(ctx, agent, args.GuestPath, filterOf(args.FilterArgs))
}

// copyFromTar unpacks a tar, which may be compressed, into a folder.
func copyFromTar(
	ctx context.Context, c *Call, agent *agentclient.Client, args api.FileCopyArgs,
) (api.CopyResult, error) {
	stage, err := c.Home.Stage()
	if err != nil {
		return api.CopyResult{}, err
	}
	defer stage.Discard()
	spool, err := hostfs.CreateUnnamed(stage.Dir)
	if err != nil {
		return api.CopyResult{}, err
	}
	defer spool.Close()
	input, err := decompress.Stream(ctx, c.Streams.Stdin)
	if err != nil {
		return api.CopyResult{}, err
	}
	defer input.Close()
	if !c.Client.IsPerson() {
		input = &limitedTar{ReadCloser: input, left: maxProfileTar}
	}
	tar, err := archive.ReadTar(input, spool)
	if err != nil {
		return api.CopyResult{}, err
	}
	// Padding follows the last entry, and so does the checksum of a compressed tar.
	if _, err := io.Copy(io.Discard, input); err != nil {
		return api.CopyResult{}, err
	}
	target, report, err := agent.Unpack(ctx, wire.CallUnpack, wire.Unpack{Path: args.GuestPath}, tar.Pack)
	return newCopyResult(args.HostPath, target, report), err
}

// maxProfileTar bounds the tar of a caller with a profile, once it is decompressed. It waits
// on the host's disk, where no quota counts it.
const maxProfileTar = 1 << 30

// limitedTar fails when more than left bytes come.
type limitedTar struct {
	io.ReadCloser
	left int64
}

func (l *limitedTar) Read(p []byte) (int, error) {
	n, err := l.ReadCloser.Read(p)
	l.left -= int64(n)
	if l.left < 0 {
		return 0, errdefs.New(api.CodeLimitExceeded, "the tar holds more than 1 GiB").
			WithHint("Copy it in parts, or pipe it to tar in the VM.")
	}
	return n, err
}

// copyFromPipe writes the input as one file.
func copyFromPipe(
	ctx context.Context, c *Call, agent *agentclient.Client, args api.FileCopyArgs,
) (api.CopyResult, error) {
	target := args.GuestPath
	if strings.HasSuffix(target, "/") || isGuestFolder(ctx, agent, target) {
		target = strings.TrimSuffix(target, "/") + "/" + path.Base(args.HostPath)
	}
	written, err := agent.WriteFile(ctx, wire.WriteFile{Path: target}, c.Streams.Stdin)
	report := archive.Report{Files: 1, Bytes: written.Size}
	return newCopyResult(args.HostPath, wire.Printable(written.Path), report), err
}

// isGuestFolder leaves any error for the write that follows to report.
func isGuestFolder(ctx context.Context, agent *agentclient.Client, guestPath string) bool {
	listing, err := agent.ListFiles(ctx, wire.ListFiles{Path: guestPath, Page: wire.Page{Items: 1, Bytes: pageBytes}})
	// Only the entries show that a link leads to a folder.
	return err == nil && (listing.Self.Mode.IsDir() || len(listing.Entries) > 0)
}
