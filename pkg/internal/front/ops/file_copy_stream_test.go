package ops

import (
	"io"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func TestALimitedTarFailsOnlyPastItsLimit(t *testing.T) {
	for content, isTooLarge := range map[string]bool{"abc": false, "abcd": true} {
		_, err := io.ReadAll(&limitedTar{ReadCloser: io.NopCloser(strings.NewReader(content)), left: 3})
		if errdefs.Is(err, api.CodeLimitExceeded) != isTooLarge {
			t.Errorf("%q gave %v", content, err)
		}
	}
}
