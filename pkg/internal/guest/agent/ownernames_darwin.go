package agent

import (
	"fmt"
	"os/user"
)

// userName returns "" for an id that the directory service does not know, and so does groupName.
func userName(uid uint32) string {
	found, err := user.LookupId(fmt.Sprint(uid))
	if err != nil {
		return ""
	}
	return found.Username
}

func groupName(gid uint32) string {
	found, err := user.LookupGroupId(fmt.Sprint(gid))
	if err != nil {
		return ""
	}
	return found.Name
}
