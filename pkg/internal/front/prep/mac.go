package prep

import (
	"context"
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/macos"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// provisionTimeout is how long a provisioned first boot may take to answer SSH,
// which usually takes half a minute.
const provisionTimeout = 5 * time.Minute

// MacOptions are the choices of Mac.
type MacOptions struct {
	// SSH turns Remote Login on.
	SSH bool
	// Prompt lets sudo ask for a password.
	Prompt bool
}

// macPrep is one run of Mac.
type macPrep struct {
	service *Service
	options MacOptions
	vm      *store.VM
	// agent is the path of the agent on the host.
	agent   string
	admin   account.Account
	notices []string
}

// Mac takes a stopped macOS guest to one that runs commands, and leaves it
// stopped. The record says which steps are done, so a repeat carries on after a
// failure, and otherwise only brings the agent up to date.
func (s *Service) Mac(ctx context.Context, v *store.VM, options MacOptions) (notices []string, err error) {
	agent, err := spawn.AgentPath(v.Config)
	if err != nil {
		return nil, err
	}
	p := &macPrep{service: s, options: options, vm: v, agent: agent}
	// There are three ways to install the agent. Each is skipped if one before it has worked.
	steps := []func(context.Context) error{
		p.installByAdoption,
		p.loadAccount,
		p.installByProvisioning,
		p.installOnDisk,
		p.configure,
		p.grantPrivacy,
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return p.notices, nil
}

// installByAdoption spares a system from Tart or Lume the edit of its disk, which needs sudo.
func (p *macPrep) installByAdoption(ctx context.Context) error {
	return whileStopped(ctx, p.vm, func() error {
		_, err := p.service.TryAdoptVM(ctx, p.vm)
		return err
	})
}

// loadAccount reads the administrator's password, and makes one up if there is none yet.
func (p *macPrep) loadAccount(ctx context.Context) error {
	return whileStopped(ctx, p.vm, func() (err error) {
		if p.vm.Files.Password == "" {
			if err := p.makePassword(); err != nil {
				return err
			}
		}
		p.admin, err = account.Read(p.vm.Path(p.vm.Files.Password))
		return err
	})
}

func (p *macPrep) makePassword() error {
	installedHere := p.vm.Config.Mac.Release != ""
	if p.vm.Config.Agent || !installedHere {
		p.notices = append(p.notices, "This guest was set up elsewhere. If it has the account "+account.Name+
			", that keeps its password: write it into the file before `mirage autologin` (vm_autologin).")
	}
	name := newPasswordName()
	if err := account.New(p.vm.Path(name)); err != nil {
		return err
	}
	return p.vm.Update(func(r *store.Record) { r.Files.Password = name })
}

func newPasswordName() string { return vm.NewID() + ".password" }

// installByProvisioning has macOS make the account in its first boot, and brings the agent
// in by SSH.
func (p *macPrep) installByProvisioning(ctx context.Context) error {
	if !p.vm.Provisioning() {
		return nil
	}
	step := progress.Begin(ctx, "Booting "+p.vm.Name+" for macOS to make its account", 0)
	defer step.End()
	err := p.service.whileRunning(ctx, p.vm, func(guest *machine.Guest) error {
		return p.installOnceProvisioned(ctx, guest)
	})
	if err == nil {
		return p.vm.Update(markCurrentAgent)
	}
	doesNotWork := errdefs.Is(err, api.CodeTimeout) || errdefs.Is(err, api.CodeUnsupported)
	if ctx.Err() != nil || !doesNotWork {
		return err
	}
	p.notices = append(p.notices, "The disk was edited instead, because provisioning failed: "+err.Error()+".")
	return p.vm.Update(endProvisioning)
}

func (p *macPrep) installOnceProvisioned(ctx context.Context, guest *machine.Guest) error {
	loginCtx, cancel := context.WithTimeout(ctx, provisionTimeout)
	defer cancel()
	system, err := macos.ThroughSSH(loginCtx, sshDialer(guest), p.admin)
	if err != nil {
		return err
	}
	defer system.Close()
	if err := system.AwaitProvisioning(ctx); err != nil {
		return err
	}
	if err := system.InstallAgent(ctx, p.agent); err != nil {
		return err
	}
	return system.PowerOff(ctx)
}

func endProvisioning(r *store.Record) { r.Config.Mac.Provision = false }

// installOnDisk mounts the guest's disk on the host, which needs sudo.
func (p *macPrep) installOnDisk(ctx context.Context) error {
	if p.vm.Config.Agent {
		return nil
	}
	sudo := macos.Sudo{Prompt: p.options.Prompt, ManualCommand: "mirage prep " + p.vm.Name}
	if p.options.SSH {
		sudo.ManualCommand += " --ssh"
	}
	return p.editDisk(ctx, func(path string) error { return macos.InstallAgentOnDisk(ctx, path, p.agent, sudo) })
}

func (p *macPrep) editDisk(ctx context.Context, edit func(path string) error) error {
	return whileStopped(ctx, p.vm, func() error { return editMacDisk(p.vm, edit) })
}

// configure sets the guest up through its agent. That boot also makes the privacy database.
func (p *macPrep) configure(ctx context.Context) error {
	step := progress.Begin(ctx, "Booting "+p.vm.Name+" to set it up", 0)
	defer step.End()
	err := p.service.whileRunning(ctx, p.vm, func(guest *machine.Guest) error {
		system := macos.ThroughAgent(guest.Client)
		if err := system.EnsureAccount(ctx, p.admin); err != nil {
			return err
		}
		// Provisioning turned it on for itself. Otherwise it is the user's choice.
		if p.options.SSH || p.vm.Config.Mac.Provision {
			if err := system.SetRemoteLogin(ctx, p.options.SSH); err != nil {
				return err
			}
		}
		// The agent is brought up to date even if the sleep settings are refused.
		awakeErr := system.StayAwake(ctx)
		return errors.Join(awakeErr, system.InstallAgent(ctx, p.agent))
	})
	if err != nil {
		return err
	}
	return p.vm.Update(endProvisioning)
}

// grantPrivacy only leaves a notice if it fails, since commands run without the grant.
func (p *macPrep) grantPrivacy(ctx context.Context) error {
	step := progress.Begin(ctx, "Granting the agent screen recording and input", 0)
	defer step.End()
	err := p.editDisk(ctx, func(path string) error { return macos.GrantPrivacy(ctx, path, p.agent) })
	if err != nil {
		p.notices = append(p.notices, "Screenshots and input need `mirage set "+p.vm.Name+" --vnc` (vm_configure), "+
			"because the agent was not granted them: "+err.Error()+".")
	}
	return context.Cause(ctx)
}
