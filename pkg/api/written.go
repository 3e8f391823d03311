package api

// HostWriter is a result that says which files of the host its call has written. The audit
// trail records them.
type HostWriter interface {
	// HostFilesWritten returns the absolute paths that were made, changed or deleted. A dry
	// run has none.
	HostFilesWritten() []string
}
