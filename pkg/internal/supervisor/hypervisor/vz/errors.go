//go:build (darwin && cgo) || vzstub

package vz

import (
	"errors"

	"github.com/Code-Hex/vz/v3"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/native"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/plan"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/slots"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// explain turns an error of vz into one for users. It returns any other, and nil, unchanged.
func explain(err error) error {
	if failure, ok := asFailure(err); ok {
		return failure.Explain(circumstances())
	}
	switch {
	case errors.Is(err, vz.ErrUnsupportedOSVersion):
		release, _ := native.Release()
		return errdefs.New(api.CodeUnsupported, "macOS %s is too old for this", release).
			WithHint("Update macOS in System Settings.")
	case errors.Is(err, vz.ErrBuildTargetOSVersion):
		return errdefs.New(api.CodeUnsupported, "Mirage was built with too old a macOS SDK: %w", err).
			WithHint("Update Xcode or its Command Line Tools, " +
				"then run `go clean -cache` and `make build`.")
	}
	return err
}

// explainStart is explain for a start, the only step that a locked keychain can make fail.
func explainStart(err error, host plan.Mac, hardware vm.Hardware) error {
	failure, ok := asFailure(err)
	if !ok {
		return explain(err)
	}
	now := circumstances()
	now.KeychainLocked = host.NeedsKeychain(hardware) && native.KeychainLocked()
	return failure.Explain(now)
}

// asFailure returns the framework's own error, if err holds one.
func asFailure(err error) (plan.Failure, bool) {
	raw, ok := errors.AsType[*vz.NSError](err)
	if !ok {
		return plan.Failure{}, false
	}
	failure := plan.Failure{Description: raw.LocalizedDescription, Details: raw.UserInfo}
	if raw.Domain == "VZErrorDomain" {
		failure.Code = raw.Code
	}
	return failure, true
}

func circumstances() plan.Circumstances {
	return plan.Circumstances{ScreenLocked: native.ScreenLocked(), MacGuests: macGuests()}
}

// macGuests names the macOS guests that Mirage runs for this user.
func macGuests() []string {
	table, err := slots.OfUser()
	if err != nil {
		return nil
	}
	return table.Holders()
}
