package supervisor

import (
	"encoding/pem"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// publicRoots returns Mozilla's list of certificate authorities as PEM. The host's own
// list would not do: a Mac has it in no file, and a company's private authority in it
// would end up in the images that are made of the guest.
func publicRoots() []byte {
	var list []byte
	for root := range bundle.Roots() {
		// A file of PEM cannot say that an authority is trusted only up to a date.
		if root.Constraint == nil {
			block := &pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate}
			list = append(list, pem.EncodeToMemory(block)...)
		}
	}
	return list
}
