package agent

import (
	"cmp"
	"fmt"
	"os/user"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/desktop"
)

const (
	// consoleUser stands for whoever is logged in at the screen.
	consoleUser = "console"
	// maxGroups is the most that the kernel takes for one process.
	maxGroups = 16
)

// Account asks the directory service, since /etc/passwd lists no person.
func (*MacOS) Account(spec string) (Account, error) {
	name, group, _ := strings.Cut(spec, ":")
	account, err := findUser(cmp.Or(name, "root"))
	if err != nil || group == "" {
		return account, err
	}
	if found, err := user.LookupGroup(group); err == nil {
		group = found.Gid
	}
	gid, ok := parseID(group)
	if !ok {
		return Account{}, errdefs.New(api.CodeNotFound, "the guest has no group %q", group).
			WithHint("Name one of its groups, or give a numeric id.")
	}
	account.GID = gid
	account.Groups = []uint32{gid}
	return account, nil
}

func findUser(name string) (Account, error) {
	switch name {
	case "root", "0": // also while the directory service is not up
		return Account{Name: "root", Groups: []uint32{0}, Home: "/var/root", Shell: "/bin/zsh"}, nil
	case consoleUser:
		uid, loggedIn := desktop.User()
		if !loggedIn {
			return Account{}, errdefs.New(api.CodeWrongState, "nobody is logged in to the guest").
				WithHint("The desktop takes half a minute after a boot, " +
					"and needs `mirage autologin NAME` (vm_autologin) once.")
		}
		name = fmt.Sprint(uid)
	}
	lookup := user.Lookup
	uid, numeric := parseID(name)
	if numeric {
		lookup = user.LookupId
	}
	found, err := lookup(name)
	if err != nil && numeric {
		return Account{UID: uid, Groups: []uint32{0}, Home: "/"}, nil
	}
	if err != nil {
		return Account{}, errdefs.New(api.CodeNotFound, "the guest has no user %q", name).
			WithHint("Name one of its users, or %s for the one who is logged in.", consoleUser)
	}
	return accountOf(found), nil
}

func accountOf(found *user.User) Account {
	account := Account{Name: found.Username, Home: found.HomeDir, Shell: "/bin/zsh"}
	account.UID, _ = parseID(found.Uid)
	account.GID, _ = parseID(found.Gid)
	// darwin takes the first of the list for the effective group.
	account.Groups = []uint32{account.GID}
	groups, _ := found.GroupIds()
	for _, group := range groups {
		if id, ok := parseID(group); ok && id != account.GID && len(account.Groups) < maxGroups {
			account.Groups = append(account.Groups, id)
		}
	}
	return account
}
