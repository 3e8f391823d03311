package hypervisor

import (
	"errors"
	"fmt"
)

// ErrRestore marks a start that failed because of the saved memory alone. The
// disk is untouched, so a cold boot can take its place.
var ErrRestore = errors.New("the saved memory cannot be restored")

// ErrRestoreLater is an ErrRestore whose cause will pass, such as a locked
// screen. The saved memory is still good, and must be kept.
var ErrRestoreLater = fmt.Errorf("%w for now", ErrRestore)

// ErrIdentityInUse marks a start that was refused because a machine with the same
// vm.Identity, MAC address included, is running. A cold boot can take a new address.
var ErrIdentityInUse = errors.New(
	"a macOS guest cannot run beside another that came from the same memory")
