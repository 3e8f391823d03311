package files_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func TestSeveralEditsAreMadeInOrderOrNotAtAll(t *testing.T) {
	user := userWith(t)
	rapid.Check(t, func(t *rapid.T) {
		before := rapid.StringMatching(`[abc\n]{0,12}`).Draw(t, "before")
		if err := os.WriteFile(user.Dir+"/f", []byte(before), 0o600); err != nil {
			t.Fatal(err)
		}
		request := wire.EditSeveral{Path: "f"}
		want, firstMiss := before, 0
		for i := range rapid.IntRange(2, 4).Draw(t, "edits") {
			old := rapid.StringMatching(`[abc]{1,2}`).Draw(t, "old")
			edit := wire.Edit{Old: old, New: rapid.StringMatching(`[abc]{0,3}`).Draw(t, "new"), All: true}
			request.Edits = append(request.Edits, edit)
			if firstMiss == 0 && !strings.Contains(want, old) {
				firstMiss = i + 1
			}
			want = strings.ReplaceAll(want, old, edit.New)
		}
		_, err := user.EditSeveral(request)
		if firstMiss > 0 {
			want = before
			if !errdefs.Is(err, api.CodeNotFound) || !strings.HasPrefix(err.Error(), fmt.Sprint("edit ", firstMiss)) {
				t.Fatalf("edit %d misses, but: %v", firstMiss, err)
			}
		}
		if got := content(user, "f"); got != want || (firstMiss == 0 && err != nil) {
			t.Fatalf("got %q, %v, want %q", got, err, want)
		}
	})
}
