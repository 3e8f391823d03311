package screen

import (
	"bytes"
	"image"
	_ "image/jpeg"
	_ "image/png"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

func decode(t *testing.T, data []byte) image.Image {
	t.Helper()
	picture, _, err := image.Decode(bytes.NewReader(data))
	rig.Must(t, err)
	return picture
}

func screenshot(t *testing.T, h *rig.Home, name string, flags ...string) image.Image {
	t.Helper()
	return decode(t, []byte(h.Run(append([]string{"screenshot", name, "-o", "-"}, flags...)...)))
}

// read returns the text that OCR finds in a picture.
func read(t *testing.T, picture []byte) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "tesseract", "-", "-", "--psm", "6")
	cmd.Stdin = bytes.NewReader(picture)
	cmd.Env = append(os.Environ(), "OMP_THREAD_LIMIT=1")
	text, err := cmd.Output()
	rig.Must(t, err)
	return string(text)
}

// awaitText reads the screen until it shows some words. It reads only pictures
// that are new, and leaves the processor to the guest in between.
func awaitText(t *testing.T, h *rig.Home, name, words string) {
	t.Helper()
	var last, text string
	for deadline := time.Now().Add(6 * time.Minute); time.Now().Before(deadline); time.Sleep(time.Second) {
		picture := h.Run("screenshot", name, "-o", "-")
		if picture == last {
			continue
		}
		last = picture
		text = read(t, []byte(picture))
		if strings.Contains(text, words) {
			return
		}
	}
	t.Fatalf("the screen never showed %q. It last read:\n%s", words, text)
}

// awaitFile waits for the guest to have acted on input, which writes a file.
func awaitFile(t *testing.T, h *rig.Home, name, path, want string) {
	t.Helper()
	var got string
	defer func() {
		if t.Failed() {
			t.Logf("%s holds %q, want %q", path, got, want)
		}
	}()
	rig.Eventually(t, "the guest has written "+path, func() bool {
		got = h.Try("exec", name, "--", "cat", path).Stdout
		return got == want
	})
}

func printableASCII() (text string) {
	for char := ' '; char <= '~'; char++ {
		text += string(char)
	}
	return text
}
