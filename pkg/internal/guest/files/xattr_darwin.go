package files

// hidesAttributes reports whether a file may have attributes that readAttributes
// misses. On macOS any file may, since its ACL is not among them.
func hidesAttributes(string) bool { return true }
