package agent

import "strconv"

func userName(uid uint32) string { return nameIn("/etc/passwd", uid) }

func groupName(gid uint32) string { return nameIn("/etc/group", gid) }

// nameIn returns "" for an id that the file does not list.
func nameIn(path string, id uint32) string {
	_, entry, _ := findEntry(readFileOrEmpty(path), strconv.FormatUint(uint64(id), 10))
	if entry == nil {
		return ""
	}
	return entry[0]
}
