package hypervisor

import "errors"

// ErrRestore marks a start that failed because of the saved memory alone. The
// disk is untouched, so a cold boot can take its place.
var ErrRestore = errors.New("the saved memory cannot be restored")
