package config

import (
	"fmt"
	"slices"
)

// Risk is a kind of call that a profile may allow, but that waits for a person all the
// same, unless the profile's WithoutApproval names it.
type Risk string

// The risks.
const (
	// RiskNetwork lets a VM reach the host or a private network.
	RiskNetwork Risk = "network"
	// RiskWidening gives a person's VM, or a copy of it, more network than they chose.
	RiskWidening Risk = "widening"
	// RiskExpose opens a port to other machines, or shares a device of the host.
	RiskExpose Risk = "expose"
	// RiskSecrets gives a VM the use of a stored secret.
	RiskSecrets Risk = "secrets"
	// RiskCredentials reads a credential file of the host.
	RiskCredentials Risk = "credentials"
	// RiskHidden reads what a person has hidden in a mount.
	RiskHidden Risk = "hidden"
	// RiskProtected lets a guest change a protected file.
	RiskProtected Risk = "protected"
	// RiskLoss deletes for good what is not the caller's own.
	RiskLoss Risk = "loss"
	// RiskSettings changes a setting other than those of sizes, spares and caches.
	RiskSettings Risk = "settings"
	// RiskApply writes to a host folder that the profile allows only as a workspace.
	RiskApply Risk = "apply"
)

// anyRisk stands for all but RiskApply.
const anyRisk = "*"

func risks() []Risk {
	return []Risk{
		RiskNetwork, RiskWidening, RiskExpose, RiskSecrets, RiskCredentials,
		RiskHidden, RiskProtected, RiskLoss, RiskSettings, RiskApply,
	}
}

// grantedByKey lists the risks that need no approval in a profile that extends no other.
// Such a profile allows them only if a person has written its network, expose or secrets
// key, and that counts as the approval.
func grantedByKey() []string {
	return []string{string(RiskNetwork), string(RiskExpose), string(RiskSecrets)}
}

// AsksAbout reports whether a call with this risk waits for a person.
func (p Profile) AsksAbout(risk Risk) bool {
	if slices.Contains(p.WithoutApproval, string(risk)) {
		return false
	}
	// A profile that extends sandbox gets its workspace without naming a folder. Whoever
	// wrote * there has not chosen to let the agent write to the host.
	return risk == RiskApply || !slices.Contains(p.WithoutApproval, anyRisk)
}

// AskedRisks lists the risks that wait for a person.
func (p Profile) AskedRisks() []Risk {
	return slices.DeleteFunc(risks(), func(risk Risk) bool {
		cannotArise := risk == RiskApply && len(p.Workspaces) == 0
		return cannotArise || !p.AsksAbout(risk)
	})
}

func checkRisk(word string) error {
	if word != anyRisk && !slices.Contains(risks(), Risk(word)) {
		return fmt.Errorf("%q is not one of %v, or %s for all but %s", word, risks(), anyRisk, RiskApply)
	}
	return nil
}
