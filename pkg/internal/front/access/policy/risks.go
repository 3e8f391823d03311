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

// risksOf returns what a person has to agree to before an allowed call runs.
func (p Profile) risksOf(home store.Home, intent op.Intent) ([]op.Risk, error) {
	needs := intent.Needs
	risks := slices.Clone(needs.Risks)
	if p.AsksAbout(config.RiskCredentials) {
		named, err := p.namedCredentials(home, needs.Reads)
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

// namedCredentials finds the credential files that a call asks for by name. Those in
// a folder are left out instead.
func (p Profile) namedCredentials(home store.Home, reads []string) (risks []op.Risk, err error) {
	for _, path := range reads {
		if info, err := os.Stat(path); err != nil || info.IsDir() {
			continue
		}
		finder, err := credential.NewFinder(p.credentialFiles, credential.Ledger(home.LedgerDir()))
		if err != nil {
			return nil, err
		}
		if found := finder.Scan(path, p.project()); len(found.Files)+len(found.GitConfigs) > 0 {
			risks = append(risks, op.NewRisk(config.RiskCredentials, "Let the agent read %s, which may hold a password or a key.", path))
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

func (c change) networkRisks(p Profile) (risks []op.Risk) {
	before, after := c.before.Network, c.after.Network
	confined := before.Confined()
	widening := func(what string) op.Risk {
		return op.NewRisk(config.RiskWidening, "Let %s reach %s. It has the files of a VM whose network you have limited.", c.subject, what)
	}
	switch {
	case after.Mode == api.NetBridged && (before.Mode != after.Mode || before.Bridge != after.Bridge):
		return []op.Risk{op.NewRisk(config.RiskNetwork, "Put %s directly on your network at %s, with no rule and no log.", c.subject, after.Bridge)}
	case before.Mode.Wider(api.NetPublic):
		return nil // it reaches everything already
	case after.Mode == api.NetOpen:
		risks = append(risks, op.NewRisk(config.RiskNetwork, "Let %s reach every port of this computer, and your private network.", c.subject))
	}
	switch {
	case !confined || !after.Mode.Wider(before.Mode):
	case after.Mode == api.NetAllowlist && len(after.Allow) == 0:
	case after.Mode == api.NetAllowlist:
		risks = append(risks, widening(op.Enumerate(after.Allow)))
		confined = false // that sentence covers the new rules
	default:
		risks = append(risks, widening("the whole internet"))
		confined = false
	}

	var private, public []string
	for _, text := range after.Allow {
		rule, err := egress.ParseRule(text)
		switch {
		case slices.Contains(before.Allow, text), err == nil && p.namesHost(rule):
		case err != nil || rule.OpensPrivate():
			private = append(private, text)
		default:
			public = append(public, text)
		}
	}
	if len(private) > 0 {
		risks = append(risks, op.NewRisk(config.RiskNetwork, "Let %s reach %s, on this computer or your private network.", c.subject, strings.Join(private, ", ")))
	}
	if confined && len(public) > 0 {
		risks = append(risks, widening(strings.Join(public, ", ")))
	}
	return risks
}

func (c change) deviceRisks() (risks []op.Risk) {
	before, after := c.before.Extras, c.after.Extras
	if after.VNC && !before.VNC {
		risks = append(risks, op.NewRisk(config.RiskExpose, "Open the screen of %s to other machines, through a VNC port.", c.subject))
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
		risk := op.NewRisk(config.RiskSecrets, "Let this agent give its VMs the secret %s, for use at %s, from now until you change that secret.",
			name, strings.Join(info.Hosts, ", "))
		risk.Lasting = "secret " + name + " " + version
		risks = append(risks, risk)
	}
	return risks, nil
}

func (c change) mountRisks(p Profile) (risks []op.Risk) {
	for _, mount := range c.after.Mounts {
		var old vm.Mount
		if i := slices.IndexFunc(c.before.Mounts, func(old vm.Mount) bool { return old.Host == mount.Host }); i >= 0 {
			old = c.before.Mounts[i]
		}
		if old.ReadOnly {
			old.Writable = nil // it was given no writing at all
		}
		if globs := added(old.Writable, mount.Writable); len(globs) > 0 && !mount.ReadOnly {
			risks = append(risks, op.WritableRisk(c.subject, mount.Host, globs))
		}
		if files := added(old.ShownCredentials, mount.ShownCredentials); len(files) > 0 {
			risks = append(risks, op.NewRisk(config.RiskCredentials, "Let %s read the token in %s.", c.subject, op.Enumerate(files)))
		}
		if c.after.System().MountsAreDevices && old.Host == "" && len(p.credentialFiles) > 0 {
			risks = append(risks, op.NewRisk(config.RiskCredentials,
				"Let %s read all of %s, with any .env file or key in it. A macOS guest's mount cannot hide them.", c.subject, mount.Host))
		}
	}
	return risks
}

// added returns what after has and before has not.
func added(before, after []string) []string {
	return slices.DeleteFunc(slices.Clone(after), func(item string) bool { return slices.Contains(before, item) })
}
