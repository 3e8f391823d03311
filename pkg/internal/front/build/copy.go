package build

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/build/buildfiles"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// stageRoot is where a builder has the stage that it writes.
var stageRoot = wire.DiskRoot(0)

func (b *build) takeMkdir(ctx context.Context, at position, mkdir dockerfile.Mkdir) (state, bool, error) {
	return b.takeCached(ctx, at, b.keyAfter(at.before, keyOf(mkdir)), func(running *builder) error {
		return buildfiles.Mkdir(ctx, running.Client, stageRoot, mkdir)
	})
}

// takeUpload is for files of the context, downloads and here-documents.
func (b *build) takeUpload(
	ctx context.Context, at position, transfer dockerfile.Copy,
) (after state, cached bool, err error) {
	upload, err := b.prepareUpload(ctx, transfer)
	if err != nil {
		return state{}, false, err
	}
	defer upload.Close()
	return b.takeCached(ctx, at, b.keyAfter(at.before, keyOf(transfer), upload.Digest), func(running *builder) error {
		return upload.Send(ctx, running.Client, stageRoot)
	})
}

func (b *build) prepareUpload(ctx context.Context, transfer dockerfile.Copy) (*buildfiles.Upload, error) {
	downloads := buildfiles.Downloader{
		Network: b.Machine.Network,
		Proxy:   b.Proxy,
		Dir:     b.cache.DownloadsDir(b.Owner),
	}
	if len(transfer.URLs) > 0 {
		trusted, err := b.Trust.PEM()
		if err != nil {
			return nil, err
		}
		downloads.TrustPEM = trusted
		b.cacheGrew = true
	}
	if len(transfer.URLs) == 0 { // a download shows its own progress
		defer b.reportIfSlow(ctx)()
	}
	return buildfiles.Prepare(ctx, b.Context, downloads, transfer)
}

// reportIfSlow says what the build is waiting for, if finding a step's key takes long. The log cannot
// show the step yet, since it may turn out to be cached.
func (b *build) reportIfSlow(ctx context.Context) (end func()) {
	const noticeable = 2 * time.Second
	name := "Reading the files for " + b.log.title
	begun := make(chan *progress.Step, 1)
	timer := time.AfterFunc(noticeable, func() { begun <- progress.Begin(ctx, name, 0) })
	return func() {
		if !timer.Stop() {
			(<-begun).End()
		}
	}
}

// takeCached does the work of a step that has one key, unless the cache has that.
func (b *build) takeCached(
	ctx context.Context, at position, k key, work func(*builder) error,
) (after state, cached bool, err error) {
	if after, found := b.lookUp(at.before, k); found {
		return after, true, nil
	}
	after, err = b.change(ctx, at, work)
	if err != nil {
		return state{}, false, err
	}
	return after, false, b.remember(ctx, after, k)
}

// takeCopyFrom is for files of another stage or image. The step has two keys. One has the state of
// the source, and needs no VM. The other has the content of the files, so that a source which has
// changed elsewhere does not repeat all that follows.
func (b *build) takeCopyFrom(
	ctx context.Context, at position, transfer dockerfile.Copy,
) (after state, cached bool, err error) {
	withoutSource := transfer
	withoutSource.From = dockerfile.Source{}
	instruction := keyOf(withoutSource)
	bySource := b.keyAfter(at.before, instruction, "source", b.stateOf(transfer.From).id)
	if after, found := b.lookUp(at.before, bySource); found {
		return after, true, nil
	}

	digest, err := b.digestSource(ctx, at, transfer)
	if err != nil {
		return state{}, false, err
	}
	byContent := b.keyAfter(at.before, instruction, "content", digest)
	after, cached, err = b.takeCached(ctx, at, byContent, func(running *builder) error {
		return b.copyFrom(ctx, running, transfer)
	})
	if err != nil {
		return state{}, false, err
	}
	return after, cached, b.remember(ctx, after, bySource)
}

// digestSource can use a builder that the cache has overtaken, since it does not read the stage.
func (b *build) digestSource(ctx context.Context, at position, transfer dockerfile.Copy) (string, error) {
	step := progress.Begin(ctx, b.log.title, 0)
	defer step.End()
	if b.builder == nil || !b.builder.hasDisksFor(at.step()) {
		if err := b.startBuilder(ctx, at); err != nil {
			return "", err
		}
	}
	defer b.reportIfSlow(ctx)()
	digest, err := buildfiles.DigestFrom(ctx, b.builder.Client, b.builder.rootOf(sourceDisk(transfer.From)), transfer)
	return digest, b.builder.Explain(err)
}

func (b *build) copyFrom(ctx context.Context, running *builder, transfer dockerfile.Copy) error {
	sourceRoot := running.rootOf(sourceDisk(transfer.From))
	if err := buildfiles.CopyFrom(ctx, running.Client, sourceRoot, stageRoot, transfer); err != nil {
		return err
	}
	if len(transfer.Documents) == 0 {
		return nil
	}
	documents, err := b.prepareUpload(ctx, transfer)
	if err != nil {
		return err
	}
	defer documents.Close()
	return documents.Send(ctx, running.Client, stageRoot)
}
