package core_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// Each file is sparse, and larger than any machine's memory.
func TestAHugeFileIsRefusedUnread(t *testing.T) {
	for _, tc := range []struct {
		file, settings, limit string
		args                  []string
	}{
		{"config.toml", "", "256 KiB", []string{"ls"}},
		{"systems.toml", "", "1 MiB", []string{"image", "ls"}},
		{"client.json", "", "32 MiB", []string{"mcp", "install", "cursor", "--file", "FILE"}},
		{"client.toml", "", "32 MiB", []string{"mcp", "install", "codex", "--file", "FILE"}},
		{"env", "", "1 MiB", []string{"run", "--env-file", "FILE", "--", "true"}},
		{"identity.pem", "", "1 MiB", []string{"fleet", "join", "FILE"}},
		{"mcp-token", "", "64 KiB", []string{"mcp", "--http", "0"}},
		{"tls.pem", "http.tls_cert", "1 MiB", []string{"mcp", "--http", "0"}},
		{"docker/config.json", "", "16 MiB", []string{"image", "pull", "alpine"}},
		{"../user-data", "", "4 MiB", []string{"create", "box", "--disk", "FILE", "--cloud-init", "FILE"}},
		{"../actions", "", "1 MiB", []string{"input", "box", "-"}},
		{"../value", "", "16384 bytes", []string{"secret", "set", "KEY", "--host", "example.org"}},
	} {
		t.Run(filepath.Base(tc.file), func(t *testing.T) {
			h := rig.New(t)
			path := h.Path(tc.file)
			if tc.settings != "" {
				h.Run("config", "set", tc.settings, path)
			}
			rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
			file, err := os.Create(path)
			rig.Must(t, err)
			defer file.Close()
			rig.Must(t, file.Truncate(1<<40))
			for i, arg := range tc.args {
				if arg == "FILE" {
					tc.args[i] = path
				}
			}
			result := h.Pipe(file, tc.args...)
			rig.Equal(t, "it failed", result.Code != 0, true)
			rig.Contains(t, result.Stderr, tc.limit)
		})
	}
}
