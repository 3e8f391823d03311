package bugreport

import (
	"os"
	"regexp"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/redact"
)

// maxLineLength is how much is kept of one message.
const maxLineLength = 1000

// outsideText matches the parts of a message that may not be Mirage's own words: what
// stands in double quotes, a URL, and a word of the form USER:PASSWORD@HOST.
var outsideText = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`"(\\.|[^"\\])*"?|\S+://\S*|\S*:\S*@\S*`)
})

// safeLine returns the first line of one of Mirage's messages, without what it quotes.
// Later lines are dropped, since that is where a guest's console is appended.
func safeLine(message string) string {
	message, _, _ = strings.Cut(message, "\n")
	message = outsideText().ReplaceAllString(message, redact.Mark)
	message = redact.Message(message, maxLineLength)
	if home, err := os.UserHomeDir(); err == nil && len(home) > 1 {
		message = strings.ReplaceAll(message, home+"/", "~/")
	}
	return escape.Line(message)
}
