package codesign

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/macos/codesign/codesigntest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheEntitlementsAreThoseOfTheBuild(t *testing.T) {
	file, err := os.ReadFile("../../../../entitlements.plist")
	must(t, err)
	if string(file) != entitlements {
		t.Errorf("entitlements.plist differs from\n%s", entitlements)
	}
}

func TestReadALinkersSignature(t *testing.T) {
	program := codesigntest.Program(t)
	signature, err := Read(program)
	must(t, err)
	// The linker ends the file with its one code directory.
	content, err := os.ReadFile(program)
	must(t, err)
	directory := content[bytes.LastIndex(content, []byte{0xfa, 0xde, 0x0c, 0x02}):]
	sum := sha256.Sum256(directory[:binary.BigEndian.Uint32(directory[4:])])
	if !bytes.HasPrefix(sum[:], signature.Hash[:]) || signature.Virtualization {
		t.Errorf("read %x, %v; want %x without the entitlement", signature.Hash, signature.Virtualization, sum[:20])
	}
	must(t, os.Truncate(program, int64(len(content)-100)))
	if _, err := Read(program); !errdefs.Is(err, api.CodeCorrupt) {
		t.Errorf("a program that was cut short: %v", err)
	}
}

func blob(magic uint32, body []byte) []byte {
	header := binary.BigEndian.AppendUint32(nil, magic)
	header = binary.BigEndian.AppendUint32(header, uint32(8+len(body)))
	return append(header, body...)
}

func signatureWith(plist string) []byte {
	directory := blob(magicDirectory, bytes.Repeat([]byte{hashSHA256}, 40))
	index, _ := binary.Append(nil, binary.BigEndian, []uint32{2, 0, 28, 5, 28 + uint32(len(directory))})
	return blob(magicSignature, slices.Concat(index, directory, blob(magicEntitlements, []byte(plist))))
}

func TestEntitlementsAreRead(t *testing.T) {
	denied := strings.Replace(entitlements, "true", "false", 1)
	for plist, want := range map[string]bool{entitlements: true, denied: false, "": false} {
		if signature, ok := parse(signatureWith(plist)); !ok || signature.Virtualization != want {
			t.Errorf("got %+v, %v from %q", signature, ok, plist)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(signatureWith(entitlements))
	f.Fuzz(func(t *testing.T, data []byte) {
		if signature, ok := parse(data); ok == (signature.Hash == [20]byte{}) {
			t.Errorf("got the hash %x, %v", signature.Hash, ok)
		}
	})
}

func TestACopyIsSignedOnce(t *testing.T) {
	program, tools, dir := codesigntest.Program(t), t.TempDir(), filepath.Join(t.TempDir(), "signed")
	original, err := os.ReadFile(program)
	must(t, err)
	t.Setenv("PATH", tools+":"+os.Getenv("PATH"))
	codesign := func(script string) { must(t, os.WriteFile(tools+"/codesign", []byte("#!/bin/sh\n"+script), 0o700)) }

	codesign("echo no tools >&2; exit 1")
	if _, err := Entitled(t.Context(), program, dir); !errdefs.Is(err, api.CodeMissingDependency) {
		t.Fatalf("a failing codesign: %v", err)
	}
	codesign(`echo "$1 $2 $3 $4" >>"$0.calls"; cat "$5" >>"$6"`)
	var fronts sync.WaitGroup
	for range 8 {
		fronts.Go(func() {
			signed, err := Entitled(t.Context(), program, dir)
			if content, _ := os.ReadFile(signed); err != nil || string(content) != string(original)+entitlements {
				t.Errorf("%s is not the signed copy: %v", signed, err)
			}
		})
	}
	fronts.Wait()
	calls, _ := os.ReadFile(tools + "/codesign.calls")
	builds, _ := os.ReadDir(dir)
	now, _ := os.ReadFile(program)
	if string(calls) != "--force --sign - --entitlements\n" || len(builds) != 1 || !bytes.Equal(now, original) {
		t.Errorf("ran %q and left %v, or changed the original", calls, builds)
	}
}
