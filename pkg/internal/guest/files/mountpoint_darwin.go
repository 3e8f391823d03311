package files

// isMountPoint finds no more than a comparison of devices does, since every mount on macOS is
// a folder with a device of its own.
func isMountPoint(string) bool { return false }
