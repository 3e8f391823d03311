// Package sshconfig tells OpenSSH's programs how to reach a VM, and keeps the host key that they
// check.
package sshconfig

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/sshserver"
)

// Suffix follows a VM's name in the name of its host.
const Suffix = ".mirage"

// anyVM leaves out names with a quote. ssh puts the name into a shell line, and before version 9.6
// it takes any name, also one from the URL of a stranger's Git submodule.
const anyVM = "*" + Suffix + ` "!*'*"`

// Proxy is the command that speaks SSH for a VM. The name of the host is added to it.
type Proxy struct {
	// Env has KEY=VALUE for each variable.
	Env     []string
	Program string
	Args    []string
}

// Block is a Host block of ssh_config.
type Block struct {
	// Host and the values of Options are written as the file needs them.
	Host    string   `json:"host"`
	Options []Option `json:"options"`
}

// Option is one line of a Block, or one -o of ssh.
type Option struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

func (o Option) String() string { return o.Name + " " + o.Value }

// New returns the block for a VM, and for the empty name one for all VMs.
func New(vm string, proxy Proxy, knownHostsFile string) (Block, error) {
	// env would take a program with = for a variable, and ssh expands ${…} in the name of a file.
	if strings.Contains(proxy.Program, "=") {
		return Block{}, cannotWrite(proxy.Program)
	}
	if strings.Contains(knownHostsFile, "${") {
		return Block{}, cannotWrite(knownHostsFile)
	}
	words := slices.Concat([]string{"/usr/bin/env"}, proxy.Env, []string{proxy.Program}, proxy.Args)
	for _, word := range append(words, knownHostsFile) {
		if strings.ContainsFunc(word, unicode.IsControl) {
			return Block{}, cannotWrite(word)
		}
	}
	host, target := anyVM, "'%h'"
	if vm != "" {
		// ssh matches a host as it was typed, and some editors put it in lower case first.
		host = strings.Join(slices.Compact([]string{vm + Suffix, strings.ToLower(vm) + Suffix}), " ")
		target = ShellLine(vm + Suffix)
	}
	return Block{Host: host, Options: []Option{
		{"ProxyCommand", escapeTokens(ShellLine(words...)) + " -- " + target},
		{"User", sshserver.DefaultUser},
		{"StrictHostKeyChecking", "yes"},
		{"HostKeyAlias", keyAlias},
		{"HostKeyAlgorithms", "ssh-ed25519"},
		{"UserKnownHostsFile", quoteValue(escapeTokens(knownHostsFile))},
		{"GlobalKnownHostsFile", "/dev/null"},
		{"UpdateHostKeys", "no"},
		{"ForwardAgent", "no"},
		{"ForwardX11", "no"},
	}}, nil
}

func cannotWrite(text string) error {
	return errdefs.New(api.CodeInvalidArgument, "ssh's settings cannot hold %q", text).
		WithHint("Use a path without control characters, = or ${.")
}

// String returns the block as it stands in a file.
func (b Block) String() string {
	var text strings.Builder
	fmt.Fprintln(&text, "Host", b.Host)
	for _, option := range b.Options {
		fmt.Fprintln(&text, " ", option)
	}
	// Without this, a block at the top of a file would take in the settings that stood there.
	text.WriteString("# What follows is for every host again.\nHost *\n")
	return text.String()
}

// ShellLine returns a line that a shell splits into these words.
func ShellLine(words ...string) string {
	// Backslashes stand outside the quotes, since inside them fish and ssh take one for an escape.
	escaper := strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`)
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if word == "" || strings.ContainsFunc(word, needsQuotes) {
			quoted[i] = "'" + escaper.Replace(word) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

func needsQuotes(r rune) bool {
	isPlain := unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("/._-", r)
	return r > unicode.MaxASCII || !isPlain
}

// escapeTokens keeps ssh from expanding a percent sign.
func escapeTokens(text string) string { return strings.ReplaceAll(text, "%", "%%") }

func quoteValue(value string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value) + `"`
}
