// Package secret lets a guest use a credential that it never sees. The guest
// gets a placeholder, and an Injector swaps it for the value in the headers of
// HTTPS requests to the hosts that the secret is bound to.
package secret

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

const (
	format = 1

	// MaxValueSize is more than servers accept in a header.
	MaxValueSize = 16 << 10
	maxHosts     = 64

	namePattern = `^[A-Za-z_][A-Za-z0-9_]{0,127}$`
)

// Info is all that is ever shown of a secret.
type Info struct {
	Name    string    `json:"name" desc:"Name of the secret, and of the variable that holds its placeholder."`
	Hosts   []string  `json:"hosts" desc:"Hosts that receive the value."`
	Updated time.Time `json:"updated" desc:"When it was last set."`
	Form    string    `json:"placeholder,omitempty" desc:"The form of its placeholder, if one was chosen."`
}

type record struct {
	Format int `json:"format"`
	Info
	Value []byte `json:"value"`
}

// Store keeps one owner-only file a secret.
type Store struct{ dir string }

// NewStore returns the store in Mirage's home.
func NewStore(home store.Home) Store { return Store{home.SecretsDir()} }

// CheckName refuses a name that a shell could not use for a variable.
func CheckName(name string) error {
	if ok, _ := regexp.MatchString(namePattern, name); !ok {
		// The text is not repeated: it may be NAME=VALUE.
		return errdefs.New(api.CodeInvalidArgument, "that is not a valid name for a secret").
			WithHint("It becomes a variable in the guest, " +
				"so use up to 128 letters, digits and underscores, as in GITHUB_TOKEN.")
	}
	return nil
}

// CheckHosts returns the hosts of a secret in their stored spelling.
func CheckHosts(hosts []string) ([]string, error) {
	if len(hosts) == 0 || len(hosts) > maxHosts {
		return nil, errdefs.New(api.CodeInvalidArgument,
			"a secret needs between 1 and %d hosts", maxHosts).
			WithHint("Name each host that may receive it, as in --host api.github.com.")
	}
	var checked []string
	for _, host := range hosts {
		rule, err := egress.ParseRule(host)
		if err != nil {
			return nil, err
		}
		if !rule.Named() {
			return nil, errdefs.New(api.CodeInvalidArgument,
				"a secret is bound to a name, and %s is an address", rule).
				WithHint("Use the name in the server's certificate, as in --host api.github.com.")
		}
		if !slices.Contains(checked, rule.String()) {
			checked = append(checked, rule.String())
		}
	}
	return checked, nil
}

// Set stores a secret, or replaces it. Space around the value and a byte-order
// mark are dropped, as editors and echo add them. A nil form keeps the one
// that the secret has, so that a new value disturbs no running program.
func (s Store) Set(name string, hosts []string, value []byte, form *string) (Info, error) {
	if err := CheckName(name); err != nil {
		return Info{}, err
	}
	hosts, err := CheckHosts(hosts)
	if err != nil {
		return Info{}, err
	}
	value = bytes.TrimSpace(textfile.Decode(value))
	if err := checkValue(value); err != nil {
		return Info{}, err
	}
	// A missing or damaged secret is simply replaced. One from a newer Mirage is not.
	old, err := hostfs.ReadJSON[record](s.path(name), format)
	if errdefs.Is(err, api.CodeUnsupported) {
		return Info{}, err
	}
	if err == nil && old.Name != name {
		return Info{}, errdefs.New(api.CodeAlreadyExists,
			"there is a secret %s, and names may not differ only in letter case", old.Name)
	}
	info := Info{
		Name:    name,
		Hosts:   hosts,
		Updated: time.Now().UTC().Truncate(time.Second),
		Form:    old.Form,
	}
	if form != nil {
		info.Form = *form
	}
	if err := CheckForm(info.Form); err != nil {
		return Info{}, err
	}
	if len(value) >= minHiddenSize && strings.Contains(info.Form, string(value)) {
		return Info{}, errdefs.New(api.CodeInvalidArgument,
			"the placeholder would show the value to the guest").
			WithHint("Keep only the token's public prefix in the form, as in 'sbp_{hex:40}'.")
	}
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return Info{}, err
	}
	return info, hostfs.WriteJSON(s.path(name), record{Format: format, Info: info, Value: value})
}

// checkValue refuses a value that could not be sent in an HTTP header.
func checkValue(value []byte) error {
	isControl := func(r rune) bool { return r < ' ' || r == 0x7f }
	switch {
	case len(value) == 0:
		return errdefs.New(api.CodeInvalidArgument, "the value is empty").
			WithHint("Type it at the prompt, or pipe it in.")
	case len(value) > MaxValueSize:
		return errdefs.New(api.CodeLimitExceeded, "the value is longer than %d bytes", MaxValueSize).
			WithHint("A secret has to fit in an HTTP header.")
	case bytes.ContainsFunc(value, isControl):
		return errdefs.New(api.CodeInvalidArgument,
			"the value has a line break or a control character").
			WithHint("A secret has to fit in an HTTP header.")
	default:
		return nil
	}
}

// Get describes one secret.
func (s Store) Get(name string) (Info, error) {
	secret, err := s.load(name)
	if errors.Is(err, fs.ErrNotExist) {
		var names []string
		all, _ := s.List()
		for _, info := range all {
			names = append(names, info.Name)
		}
		return Info{}, errdefs.New(api.CodeNotFound, "there is no secret %s", name).
			WithHint("%sA person can add it with `mirage secret set %s --host HOST`.",
				suggest.Name(name, names), name)
	}
	return secret.Info, err
}

// Version describes one secret, with a digest that changes whenever it is set to
// another value or other hosts.
func (s Store) Version(name string) (Info, string, error) {
	info, err := s.Get(name)
	if err != nil {
		return Info{}, "", err
	}
	secret, err := s.load(name)
	content := fmt.Appendf(nil, "%q %s %q", secret.Hosts, secret.Updated, secret.Value)
	return info, fmt.Sprintf("%x", sha256.Sum256(content)), err
}

// List describes every secret that can be read, in order of name.
func (s Store) List() ([]Info, error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	all := []Info{}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), ".json") {
			continue
		}
		secret, err := hostfs.ReadJSON[record](filepath.Join(s.dir, entry.Name()), format)
		if err == nil {
			all = append(all, secret.Info)
		}
	}
	return all, nil
}

// Remove deletes a secret, even a damaged one.
func (s Store) Remove(name string) error {
	if _, err := s.Get(name); err != nil && !errdefs.Is(err, api.CodeCorrupt) {
		return err
	}
	return os.Remove(s.path(name))
}

func (s Store) load(name string) (record, error) {
	if err := CheckName(name); err != nil {
		return record{}, err
	}
	secret, err := hostfs.ReadJSON[record](s.path(name), format)
	if err == nil && secret.Name != name {
		return record{}, fs.ErrNotExist
	}
	return secret, err
}

// path returns the file of a secret. Its name is in lower case, so that the store behaves
// the same whether or not the file system ignores case.
func (s Store) path(name string) string {
	return filepath.Join(s.dir, strings.ToLower(name)+".json")
}

func (r record) covers(host string, port uint16) bool {
	return slices.ContainsFunc(r.Hosts, func(text string) bool {
		rule, err := egress.ParseRule(text)
		return err == nil && rule.Matches(host, port)
	})
}
