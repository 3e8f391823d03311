package macos

import (
	"context"
	"maps"
	"strings"

	"howett.net/plist"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// preferences is a property list, whose values may be of any type.
type preferences = map[string]any

// domain names one set of preferences.
type domain struct {
	// user is root when empty.
	user string
	// name is an identifier, or the path of a file without its ".plist".
	name string
	// currentHost picks the set that holds only on this hardware.
	currentHost bool
}

// defaults returns the command that exports or imports the domain.
func (d domain) defaults(verb string, stdin []byte) Command {
	argv := []string{"defaults"}
	if d.currentHost {
		argv = append(argv, "-currentHost")
	}
	return Command{User: d.user, Argv: append(argv, verb, d.name, "-"), Stdin: stdin}
}

// setPreferences sets the wanted values, and keeps all others of the domain.
func (g Guest) setPreferences(ctx context.Context, domain domain, wanted preferences) error {
	return g.editPreferences(ctx, domain, func(values preferences) { maps.Copy(values, wanted) })
}

// editPreferences goes through the defaults command, because macOS caches
// preferences and may ignore a file that is changed directly.
func (g Guest) editPreferences(ctx context.Context, domain domain, edit func(preferences)) error {
	exported, err := g.run(ctx, domain.defaults("export", nil))
	if err != nil {
		return err
	}
	// Only XML is taken from a guest, because there the size also limits the depth of nesting.
	if exported != "" && !strings.HasPrefix(exported, "<?xml") {
		return errdefs.New(api.CodeCorrupt,
			"the guest's preferences %s are not an XML property list", domain.name)
	}
	values := preferences{}
	if _, err := plist.Unmarshal([]byte(exported), &values); err != nil {
		return errdefs.New(api.CodeCorrupt,
			"the guest's preferences %s: %s", domain.name, wire.Printable(err.Error()))
	}
	edit(values)
	edited, err := plist.Marshal(values, plist.XMLFormat)
	if err != nil {
		return err
	}
	_, err = g.run(ctx, domain.defaults("import", edited))
	return err
}
