package oci

import (
	"bufio"
	"context"
	"encoding/hex"
	"errors"
	"hash"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mirage/mirage/pkg/internal/image/decompress"
	"github.com/mirage/mirage/pkg/internal/panics"
)

const bufferSize = 256 << 10

type readerFunc func([]byte) (int, error)

func (read readerFunc) Read(p []byte) (int, error) { return read(p) }

// cancellable makes content fail once ctx has ended.
func cancellable(ctx context.Context, content io.Reader) io.Reader {
	return readerFunc(func(p []byte) (int, error) {
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		return content.Read(p)
	})
}

// verify makes content fail at its end unless it has the digest, if one is given.
func verify(content io.Reader, digest v1.Hash) io.Reader {
	if digest == (v1.Hash{}) {
		return content
	}
	var sum hash.Hash
	return readerFunc(func(p []byte) (n int, err error) {
		if sum == nil {
			sum, err = v1.Hasher(digest.Algorithm)
			if err != nil {
				return 0, err
			}
		}
		n, err = content.Read(p)
		sum.Write(p[:n])
		if errors.Is(err, io.EOF) && hex.EncodeToString(sum.Sum(nil)) != digest.Hex {
			err = errDamaged("the content of %s does not match that digest", digest)
		}
		return n, err
	})
}

// copyExpanded copies the uncompressed form of content to out. It goes by the
// first bytes, since media types and file names often lie.
func copyExpanded(ctx context.Context, out io.Writer, content io.Reader) error {
	decoded, err := decompress.Stream(ctx, content)
	if err != nil {
		return err
	}
	// Whole buffers cross the pipe, so each side works while the other does.
	buffered := bufio.NewWriterSize(out, bufferSize)
	_, err = buffered.ReadFrom(decoded)
	_ = decoded.Close()
	if err != nil {
		return classifyDecodeError(err)
	}
	// The decoder may stop short of the end of content, where its digest is checked.
	if _, err := io.Copy(io.Discard, content); err != nil {
		return classifyDecodeError(err)
	}
	return buffered.Flush()
}

// expand hands use the uncompressed form of content, which another goroutine
// decodes meanwhile. It succeeds only if all of content was sound, however
// little of it use has read.
func expand(ctx context.Context, content io.Reader, use func(io.Reader) error) error {
	reader, writer := io.Pipe()
	decoded := make(chan struct{})
	go func() {
		defer close(decoded)
		err := panics.Catch(func() error { return copyExpanded(ctx, writer, content) })
		writer.CloseWithError(err)
	}()
	defer func() {
		_ = reader.Close()
		<-decoded
	}()
	expanded := bufio.NewReaderSize(cancellable(ctx, reader), bufferSize)
	if err := use(expanded); err != nil {
		return classifyDecodeError(err)
	}
	return drain(expanded)
}

// drain reads the padding that follows a format's own end, because a stream reports a
// wrong digest or checksum only once it has been read to its end.
func drain(content io.Reader) error {
	const maxPadding = 64 << 20
	n, err := io.Copy(io.Discard, io.LimitReader(content, maxPadding))
	if n == maxPadding {
		return errDamaged("the content goes on long after its end")
	}
	return classifyDecodeError(err)
}
