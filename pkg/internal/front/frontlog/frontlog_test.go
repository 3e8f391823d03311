package frontlog

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

func loggerAt(path string, partSize int64) *zap.Logger {
	locate := func() (string, error) { return path, nil }
	return newLogger("test", &sharedFile{locate: locate, partSize: partSize})
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestManyWritersLoseNoLineAtARotation(t *testing.T) {
	const writers, each, size = 8, 300, 200 << 10
	path := filepath.Join(t.TempDir(), "logs", "front.log")
	var group sync.WaitGroup
	for writer := range writers {
		group.Go(func() {
			log := loggerAt(path, size) // with a descriptor of its own, as another process has
			for i := range each {
				log.Info("a line", zap.Int("number", writer*each+i))
			}
		})
	}
	group.Wait()

	seen := map[int]bool{}
	for line := range strings.Lines(read(t, path+".1") + read(t, path)) {
		var entry struct{ Number int }
		if err := json.Unmarshal([]byte(line), &entry); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		seen[entry.Number] = true
	}
	if len(seen) != writers*each {
		t.Errorf("%d of %d lines are there", len(seen), writers*each)
	}
}

func TestTheLogIsBoundedAndPrivate(t *testing.T) {
	const size = 4 << 10
	for _, frozenPeer := range []bool{false, true} {
		path := filepath.Join(t.TempDir(), "logs", "front.log")
		log := loggerAt(path, size)
		log.Info("first")
		if frozenPeer {
			lock, err := hostfs.TryLock(path)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = lock.Close() })
		}
		for range 1000 {
			log.Info("a line")
		}
		files, _ := filepath.Glob(path + "*")
		var total int64
		for _, name := range append(files, filepath.Dir(path)) {
			info, err := os.Stat(name)
			if err != nil || info.Mode().Perm()&0o077 != 0 {
				t.Fatalf("%s: %v, %v", name, info, err)
			}
			if !info.IsDir() {
				total += info.Size()
			}
		}
		if total < size || total > 2*size+500 {
			t.Errorf("with a frozen peer %t, the log has %d bytes", frozenPeer, total)
		}
	}
}

func TestALogThatIsDeletedBeginsAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "logs", "front.log")
	log := loggerAt(path, partSize)
	log.Info("before")
	if err := os.RemoveAll(filepath.Dir(path)); err != nil {
		t.Fatal(err)
	}
	log.Info("after")
	if text := read(t, path); !strings.Contains(text, "after") {
		t.Errorf("the log has %q", text)
	}
}

func TestTextIsRedactedCutAndOnOneLine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "front.log")
	loggerAt(path, partSize).With(zap.String("url", "https://ann:hunter2@example.org/")).Warn(
		"ran curl -u ann:hunter2",
		zap.Error(errors.New("open http://127.0.0.1/?token=hunter2\nforged")),
		zap.String("long", strings.Repeat("word ", 1<<18)),
	)
	text := read(t, path)
	if strings.Contains(text, "hunter2") || strings.Count(text, "\n") != 1 || len(text) > 2*maxText {
		t.Errorf("the log has %.3000q", text)
	}
}

func TestAFatalFaultReachesTheLog(t *testing.T) {
	const variable = "TEST_CRASH_INTO"
	if path := os.Getenv(variable); path != "" {
		Start("test", func() (string, error) { return path, nil })
		zap.L().Info("started")
		go panic("last words")
		select {}
	}
	path := filepath.Join(t.TempDir(), "front.log")
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+t.Name())
	cmd.Env = append(os.Environ(), variable+"="+path)
	if err := cmd.Run(); err == nil || !strings.Contains(read(t, path), "panic: last words") {
		t.Errorf("%v, and the log has %q", err, read(t, path))
	}
}
