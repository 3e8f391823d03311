package ops

import (
	"bytes"
	"context"
	"encoding/base64"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func init() {
	register(api.FileWrite, &definition[api.FileWriteArgs, fileWritePlan, api.FileWriteResult]{
		facts: op.Facts{
			Title: "Write a file in a VM",
			Description: "Create or replace a file in a running VM, all at once or not at all, or " +
				"make a folder. Missing parents are made, and an existing file keeps its owner and mode. " +
				"To change part of a file use file_edit, and for files that are on the host file_copy. " +
				"Returns the file's path, size and mode.",
			Toolset:    op.Files,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Overwrites: true,
			Unlisted:   []string{"user", "metadata", "clear_metadata"},
		},
		resolve: resolveFileWrite,
		run:     runFileWrite,
		changes: func(plan fileWritePlan) guestChange { return guestChange{vm: plan.vm, text: plan.args.Path} },
	})
}

type fileWritePlan struct {
	vmPlan[api.FileWriteArgs]
	content io.Reader
}

func resolveFileWrite(_ context.Context, c *Call, args *api.FileWriteArgs) (fileWritePlan, error) {
	content, err := contentToWrite(*args, c.Streams)
	if err != nil {
		return fileWritePlan{}, err
	}
	inGuest, err := planInGuest(c, args, &args.Name)
	return fileWritePlan{vmPlan: inGuest, content: content}, err
}

// contentToWrite returns the argument content, or else the caller's input.
func contentToWrite(args api.FileWriteArgs, streams *op.Streams) (io.Reader, error) {
	switch {
	case args.Folder && (args.Append || args.Content != nil && *args.Content != ""):
		return nil, errdefs.New(api.CodeInvalidArgument, "a folder takes no content").
			WithHint("To write a file leave folder out; its parents are made anyway.")
	case args.Folder:
		return strings.NewReader(""), nil
	case args.Content == nil && streams.HasInput():
		return streams.Stdin, nil
	case args.Content == nil:
		return nil, errdefs.New(api.CodeInvalidArgument, "content is required").
			WithHint(`Give "" for an empty file, or set folder to make a folder.`)
	case args.Encoding != "base64":
		return strings.NewReader(*args.Content), nil
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(*args.Content, "= \r\n"))
	if err != nil {
		return nil, errdefs.New(api.CodeInvalidArgument, "content is not base64: %w", err).
			WithHint("Use the standard alphabet, or leave encoding out for text.")
	}
	return bytes.NewReader(data), nil
}

func runFileWrite(ctx context.Context, c *Call, plan fileWritePlan) (api.FileWriteResult, error) {
	request := wire.WriteFile{
		Path:          plan.args.Path,
		Mode:          parseMode(plan.args.Mode),
		Append:        plan.args.Append,
		Folder:        plan.args.Folder,
		Text:          plan.args.Encoding != "base64",
		User:          plan.args.User,
		ClearMetadata: plan.args.ClearMetadata,
	}
	for _, pair := range plan.args.Metadata {
		key, value, _ := strings.Cut(pair, "=")
		request.Metadata = append(request.Metadata, wire.Metadatum{Key: key, Value: value})
	}
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (api.FileWriteResult, error) {
		info, err := guest.WriteFile(ctx, request, plan.content)
		return api.FileWriteResult{FileEntry: entryOf(info)}, err
	})
}

// parseMode returns nil if no mode was given. The schema has checked any other text.
func parseMode(octal string) *fs.FileMode {
	bits, err := strconv.ParseUint(octal, 8, 9)
	if err != nil {
		return nil
	}
	return new(fs.FileMode(bits))
}
