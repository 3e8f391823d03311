// Package alias keeps host commands that run in a VM. Each is a two-line shell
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

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/near"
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
	if line := a.Command[0]; len(a.Command) == 1 && len(arguments) > 0 && strings.ContainsAny(line, shellSyntax) {
		return slices.Concat([]string{"sh", "-c", line + ` "$@"`, a.Name}, arguments)
	}
	return slices.Concat(a.Command, arguments)
}

// GuestDir returns where a guest with these mounts sees a host folder, or "".
func GuestDir(mounts []vm.Mount, hostDir string) (dir string) {
	closest := 0
	for _, mount := range mounts {
		if inside, err := filepath.Rel(mount.Host, hostDir); err == nil && filepath.IsLocal(inside) && len(mount.Host) > closest {
			dir, closest = path.Join(mount.Guest, inside), len(mount.Host)
		}
	}
	return dir
}

// Folder is where the scripts are.
type Folder string

// Script returns the path of an alias's script.
func (f Folder) Script(name string) string { return filepath.Join(string(f), name) }

func (f Folder) record(name string) string { return filepath.Join(string(f), "."+name+".json") }

// Set makes or replaces an alias. Its script runs launcher with the alias's name
// and the arguments.
func (f Folder) Set(alias Alias, launcher []string) error {
	if err := vm.CheckName(alias.Name); err != nil {
		return err
	}
	if !utf8.ValidString(strings.Join(alias.Command, " ")) {
		return errdefs.New(errdefs.InvalidArgument, "the command of an alias must be UTF-8 text")
	}
	if exists(f.Script(alias.Name)) && !exists(f.record(alias.Name)) {
		return errdefs.New(errdefs.AlreadyExists, "%s is there already, and is not an alias", f.Script(alias.Name))
	}
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	if err := hostfs.WriteJSON(f.record(alias.Name), record{format, alias}); err != nil {
		return err
	}
	script := "#!/bin/sh\nexec"
	for _, word := range append(slices.Clip(launcher), alias.Name) {
		script += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return hostfs.Replace(f.Script(alias.Name), 0o700, func(file *os.File) error {
		_, err := fmt.Fprintln(file, script, `"$@"`)
		return err
	})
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
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Alias{}, errdefs.New(errdefs.NotFound, "there is no alias %q", name).WithHint("%sSee them with `mirage alias ls`.", near.Suggest(name, f.Names()))
	case err == nil && len(stored.Command) == 0:
		return Alias{}, errdefs.New(errdefs.Corrupt, "the alias %s has no command", name)
	}
	return stored.Alias, err
}

// Names lists the aliases in order.
func (f Folder) Names() (names []string) {
	entries, _ := os.ReadDir(string(f)) // no folder, no aliases
	for _, entry := range entries {
		if name := strings.TrimSuffix(strings.TrimPrefix(entry.Name(), "."), ".json"); entry.Name() == filepath.Base(f.record(name)) {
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
