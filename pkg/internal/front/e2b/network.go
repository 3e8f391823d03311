package e2b

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// network is a sandbox's network, as the SDKs describe it.
type network struct {
	AllowOut            []string `json:"allowOut,omitempty"`
	DenyOut             []string `json:"denyOut,omitempty"`
	AllowInternetAccess *bool    `json:"allow_internet_access,omitempty"`
	AllowPublicTraffic  *bool    `json:"allowPublicTraffic,omitempty"`
	// MaskRequestHost is the Host that servers in the sandbox are sent. ${PORT} stands for their port.
	MaskRequestHost string `json:"maskRequestHost,omitempty"`
}

// UnmarshalJSON refuses every other option that is set. To pass over one could leave open
// what its sender believes to be closed.
func (n *network) UnmarshalJSON(data []byte) error {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(data, &members); err != nil {
		return err
	}
	known := []string{"allowOut", "denyOut", "allow_internet_access", "allowPublicTraffic", "maskRequestHost"}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		value := string(members[name])
		// An empty list of name servers means that there is to be none.
		isUnset := value == "null" || value == "{}" || (value == "[]" && name != "dnsServers")
		if !isUnset && !slices.Contains(known, name) {
			return errNotCovered("the network option " + name)
		}
	}
	type withoutMethods network
	return json.Unmarshal(data, (*withoutMethods)(n))
}

// allTraffic is how the SDKs write "every address".
const allTraffic = "0.0.0.0/0"

func (n *network) hasRules() bool {
	return len(n.AllowOut) > 0 || len(n.DenyOut) > 0 || isFalse(n.AllowInternetAccess)
}

// rules returns the mode and the rules of Mirage that say the same. In E2B an allowed address
// beats a denied one, and what is neither is allowed.
func (n *network) rules(hostDefault api.NetworkMode) (mode string, allow []string, err error) {
	deniesAll := isFalse(n.AllowInternetAccess) || slices.Contains(n.DenyOut, allTraffic)
	allowsAll := slices.Contains(n.AllowOut, allTraffic)
	// The list is never nil, since that would keep the rules of the VM or of its source.
	allow = slices.DeleteFunc(append([]string{}, n.AllowOut...), func(rule string) bool { return rule == allTraffic })
	switch {
	case allowsAll || (!deniesAll && len(n.DenyOut) == 0):
		// E2B's internet has no private addresses, and no host gives more than its default unasked.
		if hostDefault.Wider(api.NetPublic) {
			hostDefault = api.NetPublic
		}
		return string(hostDefault), allow, nil
	case !deniesAll:
		return "", nil, errdefs.New(api.CodeUnsupported, "Mirage cannot deny some addresses and allow all others").
			WithHint("Deny %s, and name in allowOut what the sandbox needs. "+
				"Private addresses are denied without that.", allTraffic)
	case len(allow) == 0:
		return string(api.NetNone), allow, nil
	default:
		return string(api.NetAllowlist), allow, nil
	}
}

// updateNetwork replaces the rules for what the sandbox may reach.
func (c *controlCall) updateNetwork(ctx context.Context) error {
	request, err := decode[network](c)
	if err != nil {
		return err
	}
	record, err := c.sandbox()
	if err != nil {
		return err
	}
	args := api.AdjustArgs{Name: record.VM}
	args.Net, args.Allow, err = request.rules(c.defaultNetwork)
	if err != nil {
		return err
	}
	if _, err := op.Await(ctx, c.engine, api.VMAdjust, args); err != nil {
		return err
	}
	err = c.sandboxes.update(context.WithoutCancel(ctx), record.ID, func(stored *sandbox) {
		stored.Network.AllowOut = request.AllowOut
		stored.Network.DenyOut = request.DenyOut
		stored.Network.AllowInternetAccess = request.AllowInternetAccess
	})
	if err != nil {
		return err
	}
	return c.noContent()
}
