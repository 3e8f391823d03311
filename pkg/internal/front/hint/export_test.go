package hint

import "github.com/mirage/mirage/pkg/internal/front/op"

// Groups lets a test compare the list with the command line's.
var Groups = groups

// LostWords returns the words of a text's commands that an agent would get no argument for.
func LostWords(text string, operations op.Catalog) (lost []string) {
	replaceMentions(text, func(m mention) string {
		if tool, err := operations.Find(m.name); err == nil && m.isCommand && m.with == "" {
			_, unread := readCommand(m.words, tool.InputSchema())
			lost = append(lost, unread...)
		}
		return ""
	})
	return lost
}
