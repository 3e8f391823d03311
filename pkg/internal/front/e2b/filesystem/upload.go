package filesystem

import (
	"cmp"
	"compress/gzip"
	"context"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

const (
	// maxUploaded is the most files in one request. The answer describes each.
	maxUploaded = 10_000
	// maxMetadataKey and maxMetadataBytes are what an extended attribute's name, and a block of
	// ext4, have room for.
	maxMetadataKey   = 246
	maxMetadataBytes = 4096
)

// uploaded describes a file in the answer to an upload.
type uploaded struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// uploader writes the files of one request.
type uploader struct {
	sandbox envd.Sandbox
	// path is the one in the URL, if any.
	path     string
	metadata map[string]string
	written  []uploaded
}

func upload(w http.ResponseWriter, r *http.Request, sandbox envd.Sandbox) error {
	metadata, err := metadataOf(r.Header)
	if err != nil {
		return err
	}
	body, err := decodedBody(r)
	if err != nil {
		return err
	}
	u := uploader{sandbox: sandbox, path: r.URL.Query().Get("path"), metadata: metadata, written: []uploaded{}}
	mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch mediaType {
	case "application/octet-stream":
		err = u.write(r.Context(), u.path, body)
	case "multipart/form-data":
		err = u.writeParts(r.Context(), multipart.NewReader(body, parameters["boundary"]))
	default:
		err = errdefs.New(api.CodeInvalidArgument, "an upload cannot have the Content-Type %.80q", mediaType).
			WithHint("Send application/octet-stream, or multipart/form-data.")
	}
	if err != nil {
		return err
	}
	envd.WriteJSON(w, http.StatusOK, u.written)
	return nil
}

func decodedBody(r *http.Request) (io.Reader, error) {
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
		return r.Body, nil
	case "gzip":
		body, err := gzip.NewReader(r.Body)
		if err != nil {
			return nil, errBrokenUpload(err)
		}
		return body, nil
	default:
		return nil, errdefs.New(api.CodeInvalidArgument, "an upload cannot have the encoding %.80q", encoding).
			WithHint("Send it plain, or as gzip.")
	}
}

// writeParts writes each part that is named file. If one fails, those before it stay.
func (u *uploader) writeParts(ctx context.Context, parts *multipart.Reader) error {
	for {
		part, err := parts.NextPart()
		switch {
		case err == io.EOF: //nolint:errorlint // A body that is cut short gives an error that wraps it.
			return nil
		case err != nil:
			return errBrokenUpload(err)
		case part.FormName() != "file":
			continue
		case u.path != "" && len(u.written) > 0:
			return errdefs.New(api.CodeInvalidArgument, "the upload has one path, but several files").
				WithHint("Leave the path out of the URL, and give each part its path as its file name.")
		case len(u.written) == maxUploaded:
			return errdefs.New(api.CodeLimitExceeded, "the upload has more than %d files", maxUploaded).
				WithHint("Those have been written. Send the others in another request.")
		}
		// Part.FileName would drop the folders.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if err := u.write(ctx, cmp.Or(u.path, disposition["filename"]), part); err != nil {
			return err
		}
	}
}

func (u *uploader) write(ctx context.Context, name string, content io.Reader) error {
	name, err := resolveGiven(u.sandbox, name)
	if err != nil {
		return err
	}
	args := api.FileWriteArgs{Name: u.sandbox.VM, Path: name, FileUserArg: userOf(u.sandbox), ClearMetadata: true}
	for key, value := range u.metadata {
		args.Metadata = append(args.Metadata, key+"="+value)
	}
	// An approval serves only a call with the same arguments.
	slices.Sort(args.Metadata)
	request := op.Request{Streams: &op.Streams{Stdin: clientInput{content}}}
	file, err := op.Invoke(ctx, u.sandbox.Caller, request, api.FileWrite, args)
	if err != nil {
		return err
	}
	described := uploaded{Name: path.Base(file.Path), Path: file.Path, Type: "file", Metadata: u.metadata}
	u.written = append(u.written, described)
	return nil
}

// clientInput marks the errors of a body as the client's, and not as faults of the server.
type clientInput struct{ content io.Reader }

func (c clientInput) Read(p []byte) (int, error) {
	n, err := c.content.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // Only that very error is a proper end.
		return n, errBrokenUpload(err)
	}
	return n, err
}

// errBrokenUpload does not wrap its cause, which could be taken for a proper end.
func errBrokenUpload(cause error) error {
	return errdefs.New(api.CodeInvalidArgument, "the upload is broken or incomplete: %.200s", cause.Error()).
		WithHint("Send it again. The file that was on its way is unchanged.")
}

// metadataOf returns the values of the headers X-Metadata-KEY, by KEY in lower case.
func metadataOf(header http.Header) (map[string]string, error) {
	isUnprintable := func(r rune) bool { return r < ' ' || r > '~' }
	metadata := map[string]string{}
	size := 0
	for name, values := range header {
		key, ok := strings.CutPrefix(strings.ToLower(name), "x-metadata-")
		if !ok {
			continue
		}
		value := values[0]
		size += len("user.e2b.") + len(key) + len(value)
		isTooLong := len(key) > maxMetadataKey || size > maxMetadataBytes
		if key == "" || isTooLong || strings.ContainsFunc(value, isUnprintable) {
			return nil, errdefs.New(api.CodeInvalidArgument, "the metadata %.80q is not valid", key).
				WithHint("It is printable ASCII, with up to %d bytes in a key and %d in all.",
					maxMetadataKey, maxMetadataBytes)
		}
		metadata[key] = value
	}
	return metadata, nil
}
