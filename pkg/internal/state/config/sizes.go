package config

import (
	"github.com/mirage/mirage/pkg/api"
)

// For returns the default size of a VM. isDefaultImage says that it is made from Mirage's own
// small image.
func (s Sizes) For(os api.OS, isDefaultImage bool) Size {
	switch {
	case os == api.MacOS:
		return s.MacOS
	case isDefaultImage:
		return s.Default
	default:
		return s.Linux
	}
}
