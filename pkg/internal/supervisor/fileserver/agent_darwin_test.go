package fileserver

// obeyModes has nothing to do, since tests on a Mac do not run as root.
func obeyModes() {}
