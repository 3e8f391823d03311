//go:build (darwin && cgo) || vzstub

package native

import (
	"cmp"
	"errors"

	"github.com/Code-Hex/vz/v3"
	"github.com/ebitengine/purego/objc"

	"github.com/mirage/mirage/pkg/internal/macos/account"
)

// StartProvisioned starts a macOS guest, which on its first boot makes the
// account and turns Remote Login on. Host and guest need macOS 27.
func StartProvisioned(machine *vz.VirtualMachine, account account.Account) error {
	const setProvisioning = "setGuestProvisioningOptions:error:"
	provisioning, err := newProvisioning(account)
	if err != nil {
		return err
	}
	defer release(provisioning)
	options, err := alloc("VZMacOSVirtualMachineStartOptions", setProvisioning)
	if err != nil {
		return err
	}
	options = options.Send(sel("init"))
	defer release(options)

	started := make(chan error, 1)
	completion := objc.NewBlock(func(_ objc.Block, failure objc.ID) { started <- goError(failure) })
	defer completion.Release()
	onQueue(machine, func(object objc.ID) {
		var refusal objc.ID
		if !objc.Send[bool](options, sel(setProvisioning), provisioning, &refusal) {
			started <- cmp.Or(goError(refusal), errors.New("macOS refused the account"))
			return
		}
		object.Send(sel("startWithOptions:completionHandler:"), options, completion)
	})
	return <-started
}

func newProvisioning(account account.Account) (objc.ID, error) {
	options, err := alloc("VZMacGuestProvisioningOptions",
		"setFullName:", "setUsername:", "setPassword:", "setEnablesRemoteLogin:")
	if err != nil {
		return 0, err
	}
	name := newString(account.Name)
	defer release(name)
	password := newString(account.Password)
	defer release(password)
	options = options.Send(sel("init"))
	options.Send(sel("setFullName:"), name)
	options.Send(sel("setUsername:"), name)
	options.Send(sel("setPassword:"), password)
	options.Send(sel("setEnablesRemoteLogin:"), true)
	return options, nil
}
