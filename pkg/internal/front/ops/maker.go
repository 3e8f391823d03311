package ops

import (
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// describeMaker says who made a VM, as far as the caller may know. An agent learns nothing
// of another caller but its kind, since even a caller's name can hold a host path.
func describeMaker(c *Call, v *store.VM) *api.Maker {
	if v.Err != nil {
		return nil // its owner is not known
	}
	described := &api.Maker{Kind: api.MadeByAgent}
	if v.Owner == "" {
		described.Kind = api.MadeByPerson
	}
	maker, isNoted := v.Maker()
	if !isNoted {
		maker = makerFromOwner(v.Owner)
	}
	if maker.Folder != "" && c.Scope.SeesPath(maker.Folder) {
		described.Folder = maker.Folder
	}
	if c.Client.IsPerson() || c.owns(v.Owner) {
		described.Caller = maker.Caller
		described.Profile = maker.Profile
		described.Program = maker.Program
	}
	return described
}

// makerFromOwner takes apart what op.Client.Owner has joined.
func makerFromOwner(owner string) store.Maker {
	const separator = " as "
	at := strings.LastIndex(owner, separator)
	if at < 0 {
		return store.Maker{}
	}
	return store.Maker{Caller: owner[:at], Profile: owner[at+len(separator):]}
}
