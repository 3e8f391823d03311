package hostfs

// Within reports whether path is folder or lies under it, however the host lets
// either be spelled. Both are clean and absolute, and need not exist.
func Within(path, folder string) bool { return hasAncestor(path, folder) }
