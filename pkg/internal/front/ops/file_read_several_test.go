package ops

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
)

func TestSeveralFilesShareOneBudget(t *testing.T) {
	small, large := newGuestFile(t), guestFile{path: t.TempDir() + "/large"}
	rapid.Check(t, func(t *rapid.T) {
		texts := []string{
			strings.Repeat("é\n", rapid.IntRange(0, 20).Draw(t, "small")),
			strings.Repeat("line\n", rapid.IntRange(0, 100).Draw(t, "large")),
		}
		small.write(t, []byte(texts[0]))
		large.write(t, []byte(texts[1]))
		budget := rapid.IntRange(20, 400).Draw(t, "budget")
		in := api.FileReadArgs{Paths: []string{small.path, large.path, large.path + ".none"}, MaxBytes: budget}
		result, err := readFiles(t.Context(), small.guest, in)
		if err != nil || !strings.HasPrefix(result.Files[2].Error, "not_found") {
			t.Fatalf("got %+v, %v", result, err)
		}
		sent := 0
		for i, text := range texts {
			file := result.Files[i]
			sent += len(file.Content)
			isWhole := file.Content == text && !file.Truncated
			goesOn := file.Truncated && file.Content == text[:file.NextOffset] && strings.HasSuffix(file.Content, "\n")
			if !isWhole && (!goesOn || len(text) <= budget/2) {
				t.Fatalf("file %d: %+v", i, file)
			}
		}
		if sent > budget || result.Truncated != (len(texts[0])+len(texts[1]) > budget) {
			t.Fatalf("%d bytes were sent: %+v", sent, result)
		}
	})
}
