package agent

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Account is the identity that a command runs with.
type Account struct {
	// Name is empty for a numeric user that the guest does not list.
	Name     string
	UID, GID uint32
	// Groups are the supplementary groups.
	Groups      []uint32
	Home, Shell string
}

// Account reads /etc/passwd and /etc/group, which an image need not have.
func (Basic) Account(user string) (Account, error) {
	if user == "" {
		user = strconv.Itoa(os.Geteuid())
	}
	return resolveAccount(user, readFileOrEmpty("/etc/passwd"), readFileOrEmpty("/etc/group"))
}

// resolveAccount follows Docker: a number needs no entry and then has group 0,
// and naming a group drops the supplementary ones.
func resolveAccount(spec, passwd, groups string) (Account, error) {
	user, group, _ := strings.Cut(spec, ":")
	if user == "" || (user == "root" && passwd == "") {
		user = "0"
	}
	account := Account{Home: "/"}
	uid, entry, found := findEntry(passwd, user)
	if !found {
		return Account{}, errdefs.New(api.CodeNotFound, "the guest has no user %q", user).
			WithHint("Name a user from its /etc/passwd, or give a numeric id.")
	}
	account.UID = uid
	// The fields are name:password:uid:gid:comment:home:shell.
	if len(entry) >= 7 {
		account.Name = entry[0]
		account.Shell = entry[6]
		account.GID, _ = parseID(entry[3])
		if entry[5] != "" {
			account.Home = entry[5]
		}
	} else if uid == 0 {
		account.Name = "root"
	}
	if group == "" {
		account.Groups = groupsOf(groups, account)
		return account, nil
	}
	account.GID, _, found = findEntry(groups, group)
	if !found {
		return Account{}, errdefs.New(api.CodeNotFound, "the guest has no group %q", group).
			WithHint("Name a group from its /etc/group, or give a numeric id.")
	}
	account.Groups = []uint32{account.GID}
	return account, nil
}

// findEntry looks a name or a number up in a passwd or a group file. A number
// is found even when it has no entry.
func findEntry(file, key string) (id uint32, entry []string, found bool) {
	wanted, numeric := parseID(key)
	for line := range strings.Lines(file) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) < 3 {
			continue
		}
		id, ok := parseID(fields[2])
		if !ok {
			continue
		}
		if (numeric && id == wanted) || (!numeric && fields[0] == key) {
			return id, fields, true
		}
	}
	return wanted, nil, numeric
}

// groupsOf returns the account's own group, and those of the group file that list it.
func groupsOf(groups string, account Account) []uint32 {
	ids := []uint32{account.GID}
	for line := range strings.Lines(groups) {
		if account.Name == "" || !strings.Contains(line, account.Name) {
			continue
		}
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) < 4 || !slices.Contains(strings.Split(fields[3], ","), account.Name) {
			continue
		}
		if id, ok := parseID(fields[2]); ok && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// parseID refuses the largest value, which to the kernel means "do not change".
func parseID(text string) (uint32, bool) {
	id, err := strconv.ParseUint(text, 10, 32)
	return uint32(id), err == nil && id != 1<<32-1
}
