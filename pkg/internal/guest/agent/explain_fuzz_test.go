package agent

import (
	"strings"
	"testing"
)

func FuzzExplain(f *testing.F) {
	f.Add("cd 'a b' && ./x | y", "sh: 1: ./x: not found\n", "#!/bin/sh\r\n")
	f.Add("\"", ": : syntax error", "\x7fELF\x02\x01"+strings.Repeat("\x03\x00\x00\x00", 40))
	f.Fuzz(func(t *testing.T, line, messages, head string) {
		started, _ := suspectsInCommands(splitCommands([]string{"sh", "-c", line}))
		for _, s := range started {
			if s.name == "" {
				t.Error("a command has no name")
			}
		}
		for _, s := range suspectsInMessages(messages) {
			if !strings.Contains(messages, s.name) {
				t.Errorf("%q is not in the messages", s.name)
			}
		}
		findTextFault(head, true)
		if !strings.Contains(head, loaderOf(head)) || !strings.Contains(head, interpreterOf(head)) {
			t.Error("a name is not in the file")
		}
	})
}
