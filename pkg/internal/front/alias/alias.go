// Package alias keeps host commands that run in a VM. Each is a short shell
// script in one folder, for the user's PATH, with its record in a hidden file
// beside it.
package alias

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const format = 1

// Alias is a command in a VM, to which the arguments of each use are added.
type Alias struct {
	Name string `json:"name"`
	VM   string `json:"vm"`
	// Command is a program and its arguments or, as one word, a shell line.
	Command []string `json:"command"`
	User    string   `json:"user,omitempty"`
}

type record struct {
	Format int `json:"format"`
	Alias
}

// Words returns the words of `mirage exec` for one use.
func (a Alias) Words(arguments []string) []string {
	const shellSyntax = " \t\n|&;<>()$`\\\"'*?~="
	line := a.Command[0]
	isShellLine := len(a.Command) == 1 && strings.ContainsAny(line, shellSyntax)
	if isShellLine && len(arguments) > 0 {
		return slices.Concat([]string{"sh", "-c", line + ` "$@"`, a.Name}, arguments)
	}
	return slices.Concat(a.Command, arguments)
}

// GuestDir returns where a guest with these mounts sees a host folder, or "".
func GuestDir(mounts []vm.Mount, hostDir string) (dir string) {
	longest := 0 // Of nested mounts, the innermost counts.
	for _, mount := range mounts {
		inside, err := filepath.Rel(mount.Host, hostDir)
		if err == nil && filepath.IsLocal(inside) && len(mount.Host) > longest {
			dir = path.Join(mount.Guest, inside)
			longest = len(mount.Host)
		}
	}
	return dir
}

// Folder is where the scripts are.
type Folder string

// In returns the aliases of a Mirage home.
func In(home store.Home) Folder { return Folder(home.AliasesDir()) }

// Script returns the path of an alias's script.
func (f Folder) Script(name string) string { return filepath.Join(string(f), name) }

func (f Folder) record(name string) string { return filepath.Join(string(f), recordName(name)) }

func recordName(name string) string { return "." + name + ".json" }

// Set makes or replaces an alias. Its script runs launcher with the alias's name
// and the arguments.
func (f Folder) Set(alias Alias, launcher []string) error {
	if err := vm.CheckName(alias.Name); err != nil {
		return err
	}
	if !utf8.ValidString(strings.Join(alias.Command, " ")) {
		return errdefs.New(api.CodeInvalidArgument, "the command of an alias must be UTF-8 text")
	}
	if exists(f.Script(alias.Name)) && !exists(f.record(alias.Name)) {
		return errdefs.New(api.CodeAlreadyExists,
			"%s is there already, and is not an alias", f.Script(alias.Name))
	}
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	if err := hostfs.WriteJSON(f.record(alias.Name), record{Format: format, Alias: alias}); err != nil {
		return err
	}
	return f.writeScript(alias.Name, launcher)
}

// scriptText finds Mirage's home from the script's own path, so it still works after the home
// has moved. A script that was copied out of its folder uses the home in which it was written.
const scriptText = `#!/bin/sh
script=$(readlink -f -- "$0" 2>/dev/null)
MIRAGE_HOME=${script%%/*/*}
[ -f "$MIRAGE_HOME/home.json" ] && [ -f "$MIRAGE_HOME"/%s ] || MIRAGE_HOME=%s
export MIRAGE_HOME
exec %s "$@"
`

func (f Folder) writeScript(name string, launcher []string) error {
	home, folder := filepath.Split(string(f))
	record := filepath.Join(folder, recordName(name))
	command := append(slices.Clip(launcher), name)
	script := fmt.Sprintf(scriptText, quote(record), quote(filepath.Clean(home)), quote(command...))
	return hostfs.Replace(f.Script(name), 0o700, func(file *os.File) error {
		_, err := file.WriteString(script)
		return err
	})
}

// quote returns words as a shell reads them.
func quote(words ...string) string {
	var quoted []string
	for _, word := range words {
		quoted = append(quoted, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
	}
	return strings.Join(quoted, " ")
}

// Launcher returns the words with which a script runs this program.
func Launcher() ([]string, error) {
	self, err := os.Executable()
	return []string{self, "alias", "run"}, err
}

// Rewrite writes every script again, for a home that is in a new place. It goes on after one
// has failed.
func (f Folder) Rewrite(launcher []string) error {
	var errs []error
	for _, name := range f.Names() {
		errs = append(errs, f.writeScript(name, launcher))
	}
	return errors.Join(errs...)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Get returns one alias.
func (f Folder) Get(name string) (Alias, error) {
	if err := vm.CheckName(name); err != nil {
		return Alias{}, err
	}
	stored, err := hostfs.ReadJSON[record](f.record(name), format)
	if errors.Is(err, fs.ErrNotExist) {
		return Alias{}, errdefs.New(api.CodeNotFound, "there is no alias %q", name).
			WithHint("%sSee them with `mirage alias ls`.", suggest.Name(name, f.Names()))
	}
	if err != nil {
		return stored.Alias, err
	}
	if len(stored.Command) == 0 {
		return Alias{}, errdefs.New(api.CodeCorrupt, "the alias %s has no command", name)
	}
	return stored.Alias, nil
}

// Names lists the aliases in order.
func (f Folder) Names() (names []string) {
	entries, _ := os.ReadDir(string(f)) // no folder, no aliases
	for _, entry := range entries {
		name := strings.TrimSuffix(strings.TrimPrefix(entry.Name(), "."), ".json")
		if entry.Name() == recordName(name) {
			names = append(names, name)
		}
	}
	return names
}

// Remove deletes an alias, even one whose record is damaged.
func (f Folder) Remove(name string) error {
	if _, err := f.Get(name); err != nil && !slices.Contains(f.Names(), name) {
		return err
	}
	if err := os.Remove(f.Script(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Remove(f.record(name))
}
