package policy

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/filetree/credential"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/secret"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// This file decides what a person has to agree to before an allowed call runs. Most risks come
// from comparing a VM's settings before and after the call, so what a person gave a VM is not
// asked about again. The profile says which kinds of risk count.

// risksOf returns what a person has to agree to before an allowed call runs.
func (p Profile) risksOf(home store.Home, intent op.Intent) ([]op.Risk, error) {
	needs := intent.Needs
	risks := slices.Concat(p.applyRisks(needs), needs.Risks)
	if p.AsksAbout(config.RiskCredentials) {
		named, err := p.namedCredentials(home, slices.Concat(needs.Reads, needs.WorkspaceReads))
		if err != nil {
			return nil, err
		}
		risks = append(risks, named...)
	}
	if p.AsksAbout(config.RiskHidden) {
		named, err := hiddenRisks(home, needs)
		if err != nil {
			return nil, err
		}
		risks = append(risks, named...)
	}
	if needs.Before != nil && needs.Config != nil {
		change := change{before: *needs.Before, after: *needs.Config, subject: subjectOf(intent)}
		secrets, err := change.secretRisks(secret.NewStore(home))
		if err != nil {
			return nil, err
		}
		risks = slices.Concat(risks, change.networkRisks(p), change.deviceRisks(), change.mountRisks(p), secrets)
	}
	return slices.DeleteFunc(risks, func(risk op.Risk) bool { return !p.AsksAbout(risk.Kind) }), nil
}

// applyRisks returns a risk for each folder that a call writes, and that the profile allows
// only as a workspace.
func (p Profile) applyRisks(needs op.Needs) (risks []op.Risk) {
	for _, folder := range needs.WorkspaceWrites {
		if !withinAny(folder, p.foldersFor(writing)) {
			risks = append(risks, op.NewRisk(config.RiskApply, "Let the agent change your folder %s.", folder))
		}
	}
	return risks
}

// namedCredentials returns a risk for each credential file that a call names. One inside a
// folder that it names is no risk, since the mount or copy leaves that file out.
func (p Profile) namedCredentials(home store.Home, reads []string) (risks []op.Risk, err error) {
	for _, path := range reads {
		info, err := os.Stat(path)
		if err != nil || info.IsDir() {
			continue
		}
		finder, err := credential.NewFinder(p.credentialFiles, credential.Ledger(home.LedgerDir()))
		if err != nil {
			return nil, err
		}
		found := finder.Scan(path, p.project())
		if len(found.Files) > 0 || len(found.GitConfigs) > 0 {
			const format = "Let the agent read %s, which may hold a password or a key."
			risks = append(risks, op.NewRisk(config.RiskCredentials, format, path))
		}
	}
	return risks, nil
}

// change is what a call does to the configuration of a VM.
type change struct {
	before, after vm.Config
	// subject names the VM in a sentence.
	subject string
}

func subjectOf(intent op.Intent) string {
	needs := intent.Needs
	switch {
	case needs.NamesNewVMs() && len(needs.Creates) > 1:
		return fmt.Sprintf("%d new VMs", len(needs.Creates))
	case needs.NamesNewVMs():
		return "the new VM " + needs.Creates[0]
	case len(needs.VMs) > 0 && intent.Op.Making == nil:
		return "the VM " + needs.VMs[0]
	default:
		return "a throw-away VM"
	}
}

// networkRisks finds two kinds. RiskNetwork is access to this computer or its private network.
// RiskWidening is more of the internet for a VM whose network a person has limited.
func (c change) networkRisks(p Profile) []op.Risk {
	before, after := c.before.Network, c.after.Network
	if after.Mode == api.NetBridged && (before.Mode != after.Mode || before.Bridge != after.Bridge) {
		const format = "Put %s directly on your network at %s, with no rule and no log."
		return []op.Risk{op.NewRisk(config.RiskNetwork, format, c.subject, after.Bridge)}
	}
	if before.Mode.Wider(api.NetPublic) {
		return nil // it reaches everything already
	}

	var risks []op.Risk
	if after.Mode == api.NetOpen {
		const format = "Let %s reach every port of this computer, and your private network."
		risks = append(risks, op.NewRisk(config.RiskNetwork, format, c.subject))
	}
	allowsNothing := after.Mode == api.NetAllowlist && len(after.Allow) == 0
	widensMode := before.Confined() && after.Mode.Wider(before.Mode) && !allowsNothing
	if widensMode {
		destination := "the whole internet"
		if after.Mode == api.NetAllowlist {
			destination = op.Enumerate(after.Allow)
		}
		risks = append(risks, c.wideningRisk(destination))
	}

	private, public := c.newDestinations(p)
	if len(private) > 0 {
		const format = "Let %s reach %s, on this computer or your private network."
		risks = append(risks, op.NewRisk(config.RiskNetwork, format, c.subject, strings.Join(private, ", ")))
	}
	// The risk of a wider mode covers the new public destinations already.
	if before.Confined() && !widensMode && len(public) > 0 {
		risks = append(risks, c.wideningRisk(strings.Join(public, ", ")))
	}
	return risks
}

func (c change) wideningRisk(destination string) op.Risk {
	const format = "Let %s reach %s. It has the files of a VM whose network you have limited."
	return op.NewRisk(config.RiskWidening, format, c.subject, destination)
}

// newDestinations returns the entries that the call adds to the allowlist, apart from those
// that a person has put in the profile. One that cannot be parsed counts as private.
func (c change) newDestinations(p Profile) (private, public []string) {
	for _, entry := range added(c.before.Network.Allow, c.after.Network.Allow) {
		rule, err := egress.ParseRule(entry)
		if err == nil && p.namesHost(rule) {
			continue
		}
		if err != nil || rule.OpensPrivate() {
			private = append(private, entry)
		} else {
			public = append(public, entry)
		}
	}
	return private, public
}

func (c change) deviceRisks() (risks []op.Risk) {
	before, after := c.before.Extras, c.after.Extras
	if after.VNC && !before.VNC {
		const format = "Open the screen of %s to other machines, through a VNC port."
		risks = append(risks, op.NewRisk(config.RiskExpose, format, c.subject))
	}
	if after.Microphone && !before.Microphone {
		risks = append(risks, op.NewRisk(config.RiskExpose, "Let %s listen to your microphone.", c.subject))
	}
	if after.Clipboard && !before.Clipboard {
		risks = append(risks, op.NewRisk(config.RiskExpose, "Let %s read and change your clipboard.", c.subject))
	}
	return risks
}

func (c change) secretRisks(secrets secret.Store) (risks []op.Risk, err error) {
	for _, name := range added(c.before.Network.Secrets, c.after.Network.Secrets) {
		info, version, err := secrets.Version(name)
		if err != nil {
			return nil, err
		}
		const format = "Let this agent give its VMs the secret %s, for use at %s, " +
			"from now until you change that secret."
		risk := op.NewRisk(config.RiskSecrets, format, name, strings.Join(info.Hosts, ", "))
		risk.Lasting = "secret " + name + " " + version
		risks = append(risks, risk)
	}
	return risks, nil
}

func (c change) mountRisks(p Profile) (risks []op.Risk) {
	for _, mount := range c.after.Mounts {
		old, wasMounted := mountOf(c.before, mount.Host)
		if old.ReadOnly {
			old.Writable = nil // it was given no writing at all
		}
		if globs := added(old.Writable, mount.Writable); len(globs) > 0 && !mount.ReadOnly {
			risks = append(risks, op.WritableRisk(c.subject, mount.Host, globs))
		}
		if files := added(old.ShownCredentials, mount.ShownCredentials); len(files) > 0 {
			format := "Let %s read the token in %s."
			if mount.IsFile {
				format = "Let %s read %s, which may hold a password or a key."
			}
			risks = append(risks, op.NewRisk(config.RiskCredentials, format, c.subject, op.Enumerate(files)))
		}
		if c.after.System().MountsAreDevices && !wasMounted && len(p.credentialFiles) > 0 {
			const format = "Let %s read all of %s, with any .env file or key in it. " +
				"A macOS guest's mount cannot hide them."
			risks = append(risks, op.NewRisk(config.RiskCredentials, format, c.subject, mount.Host))
		}
	}
	return risks
}

// added returns what after has and before has not.
func added(before, after []string) []string {
	return slices.DeleteFunc(slices.Clone(after), func(item string) bool { return slices.Contains(before, item) })
}
