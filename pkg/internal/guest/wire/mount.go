package wire

import "github.com/mirage/mirage/pkg/internal/vm"

// CallMount mounts a host folder, or takes over a mount that is the same. After
// the reply, its byte streams carry package remotefs for as long as they last.
const CallMount Call[vm.Mount, None] = "mount"
