package codesign

import (
	"bytes"
	"context"
	"encoding/hex"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

const virtualization = "com.apple.security.virtualization"

// entitlements is entitlements.plist, which an installed Mirage does not have.
const entitlements = `<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
	<key>` + virtualization + `</key>
	<true/>
</dict>
</plist>
`

// staleAfter is how long the copy of another build is kept, since a front of
// that build may be about to run it.
const staleAfter = 24 * time.Hour

// Entitled returns a path from which program may make VMs: its own if it is
// signed for that, and otherwise that of a signed copy in dir, made on first use.
// A file that is not a signed Mac program for one architecture is returned as it is.
func Entitled(ctx context.Context, program, dir string) (string, error) {
	signature, err := Read(program)
	if errdefs.Is(err, api.CodeCorrupt) || signature.Virtualization {
		return program, nil
	}
	if err != nil {
		return "", err
	}
	build := filepath.Join(dir, hex.EncodeToString(signature.Hash[:]))
	signed := filepath.Join(build, filepath.Base(program))
	if exists(signed) {
		return signed, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	lock, err := hostfs.Lock(ctx, dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	// Another process may have made the copy while this one waited for the lock.
	if exists(signed) {
		return signed, nil
	}
	removeStale(dir)
	return signed, signCopy(ctx, program, build)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func removeStale(dir string) {
	builds, _ := os.ReadDir(dir)
	for _, build := range builds {
		if info, err := build.Info(); err == nil && time.Since(info.ModTime()) > staleAfter {
			_ = os.RemoveAll(filepath.Join(dir, build.Name()))
		}
	}
}

// signCopy puts a signed copy of program in the folder build, which appears whole or not at all.
func signCopy(ctx context.Context, program, build string) error {
	stage, err := os.MkdirTemp(filepath.Dir(build), ".partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)
	copied := filepath.Join(stage, filepath.Base(program))
	plist := filepath.Join(stage, "entitlements.plist")
	if err := hostfs.Clone(program, copied); err != nil {
		return err
	}
	if err := os.Chmod(copied, 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(plist, []byte(entitlements), 0o600); err != nil {
		return err
	}
	sign := exec.CommandContext(ctx,
		"codesign", "--force", "--sign", "-", "--entitlements", plist, copied)
	if output, err := sign.CombinedOutput(); err != nil {
		return errdefs.New(api.CodeMissingDependency,
			"cannot sign a copy of %s: %w: %s", program, err, bytes.TrimSpace(output)).
			WithHint("Install Apple's tools with `xcode-select --install`.")
	}
	if err := hostfs.Sync(copied); err != nil {
		return err
	}
	if err := os.RemoveAll(build); err != nil {
		return err
	}
	return hostfs.Rename(stage, build)
}
