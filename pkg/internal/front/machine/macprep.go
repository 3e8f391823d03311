package machine

import (
	"context"
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/macos"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// provisionTime is how long a provisioned first boot may take to answer SSH,
// which usually takes half a minute.
const provisionTime = 5 * time.Minute

// MacPrep holds the choices of PrepMac.
type MacPrep struct {
	// SSH turns Remote Login on.
	SSH bool
	// Prompt lets sudo ask for a password.
	Prompt bool
}

// macPrep is one run of PrepMac.
type macPrep struct {
	*Host
	MacPrep
	vm      *store.VM
	agent   string
	admin   account.Account
	notices []string
}

// PrepMac takes a stopped macOS guest to one that runs commands, and leaves it
// stopped. The record says which steps are done, so a repeat carries on after a
// failure, and otherwise only brings the agent up to date.
func (h *Host) PrepMac(ctx context.Context, v *store.VM, options MacPrep) (notices []string, err error) {
	p := &macPrep{Host: h, MacPrep: options, vm: v}
	if p.agent, err = programs.Guest(api.MacOS, api.ARM64); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{p.adoptBySSH, p.makePassword, p.provision, p.bake, p.configure, p.grantPrivacy} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	return p.notices, nil
}

// adoptBySSH spares a system from Tart or Lume the edit of its disk, which needs sudo.
func (p *macPrep) adoptBySSH(ctx context.Context) error {
	return p.whileStopped(ctx, p.vm, func() error {
		_, err := p.tryAdoptVM(ctx, p.vm) // bake takes over where that does not work
		return err
	})
}

func (p *macPrep) makePassword(ctx context.Context) error {
	return p.whileStopped(ctx, p.vm, func() (err error) {
		if p.vm.Files.Password == "" {
			name := vm.NewID() + ".password"
			if installedHere := p.vm.Config.Mac.Release != ""; p.vm.Config.Agent || !installedHere {
				p.notices = append(p.notices, "This guest was set up elsewhere. If it has the account "+account.Name+
					", that keeps its password: write it into the file before `mirage autologin`.")
			}
			if err := account.New(p.vm.Path(name)); err != nil {
				return err
			}
			if err := p.vm.Update(func(r *store.Record) { r.Files.Password = name }); err != nil {
				return err
			}
		}
		p.admin, err = account.Read(p.vm.Path(p.vm.Files.Password))
		return err
	})
}

// whileRunning boots a VM for use, and shuts it down however that ends.
func (h *Host) whileRunning(ctx context.Context, v *store.VM, use func(*Guest) error) error {
	err := h.withGuest(ctx, v, use)
	_, stopErr := h.Stop(context.WithoutCancel(ctx), v, ctx.Err() != nil)
	return errors.Join(err, stopErr)
}

func (h *Host) withGuest(ctx context.Context, v *store.VM, use func(*Guest) error) error {
	if err := h.Start(ctx, v, StartOptions{}); err != nil {
		return err
	}
	guest, err := h.Connect(ctx, v)
	if err != nil {
		return err
	}
	defer guest.Close()
	return guest.Explain(use(guest))
}

// provision has macOS make the account, and brings the agent in by SSH. Where
// that turns out not to work, bake takes over.
func (p *macPrep) provision(ctx context.Context) error {
	if !p.vm.Provisioning() {
		return nil
	}
	defer progress.Begin(ctx, "Booting "+p.vm.Name+" for macOS to make its account", 0).End()
	err := p.whileRunning(ctx, p.vm, func(guest *Guest) error {
		waiting, cancel := context.WithTimeout(ctx, provisionTime)
		defer cancel()
		system, err := macos.ThroughSSH(waiting, guest.dialSSH, p.admin)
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
	})
	switch {
	case err == nil:
		return p.vm.Update(func(r *store.Record) { r.Config.Agent, r.Files.AgentBuild = true, agentBuild(r.Config) })
	case ctx.Err() == nil && (errdefs.Is(err, api.CodeTimeout) || errdefs.Is(err, api.CodeUnsupported)):
		p.notices = append(p.notices, "The disk was edited instead, because provisioning failed: "+err.Error()+".")
		return p.vm.Update(func(r *store.Record) { r.Config.Mac.Provision = false })
	}
	return err
}

func (p *macPrep) bake(ctx context.Context) error {
	if p.vm.Config.Agent {
		return nil
	}
	sudo := macos.Sudo{Prompt: p.Prompt, Instead: "mirage prep " + p.vm.Name}
	if p.SSH {
		sudo.Instead += " --ssh"
	}
	return p.editDisk(ctx, func(path string) error { return macos.BakeAgent(ctx, path, p.agent, sudo) })
}

func (p *macPrep) editDisk(ctx context.Context, edit func(path string) error) error {
	return p.whileStopped(ctx, p.vm, func() error { return editMacDisk(p.vm, edit) })
}

// editMacDisk works on a clone of a claimed VM's disk, which takes the disk's place only if
// all went well. Every edit leaves a disk that has the current agent.
func editMacDisk(v *store.VM, edit func(path string) error) error {
	defer v.Tidy()
	edited := disk.NewRawName()
	if err := hostfs.Clone(v.Path(v.Files.Disk), v.Path(edited)); err != nil {
		return err
	}
	if err := edit(v.Path(edited)); err != nil {
		return err
	}
	if err := hostfs.Sync(v.Path(edited)); err != nil {
		return err
	}
	return v.Update(func(r *store.Record) {
		r.Files.Disk, r.Files.AgentBuild = edited, agentBuild(r.Config)
		r.Config.Agent = true
	})
}

// configure is the first-boot step. That boot also makes the privacy database.
func (p *macPrep) configure(ctx context.Context) error {
	defer progress.Begin(ctx, "Booting "+p.vm.Name+" to set it up", 0).End()
	err := p.whileRunning(ctx, p.vm, func(guest *Guest) error {
		system := macos.ThroughAgent(guest.Client)
		if err := system.EnsureAccount(ctx, p.admin); err != nil {
			return err
		}
		// Provisioning turned it on for itself. Otherwise it is the user's choice.
		if p.SSH || p.vm.Config.Mac.Provision {
			if err := system.SetRemoteLogin(ctx, p.SSH); err != nil {
				return err
			}
		}
		return errors.Join(system.StayAwake(ctx), system.InstallAgent(ctx, p.agent))
	})
	if err != nil {
		return err
	}
	return p.vm.Update(func(r *store.Record) { r.Config.Mac.Provision = false })
}

// grantPrivacy fails no prep, since commands run without it.
func (p *macPrep) grantPrivacy(ctx context.Context) error {
	defer progress.Begin(ctx, "Granting the agent screen recording and input", 0).End()
	if err := p.editDisk(ctx, func(path string) error { return macos.GrantPrivacy(ctx, path, p.agent) }); err != nil {
		p.notices = append(p.notices, "Screenshots and input need `mirage set "+p.vm.Name+" --vnc`, because the agent was not granted them: "+err.Error()+".")
	}
	return context.Cause(ctx)
}

// Autologin has a prepared macOS guest boot to its desktop. It restarts a guest
// that is not there yet, and leaves a stopped one stopped.
func (h *Host) Autologin(ctx context.Context, v *store.VM) error {
	if !v.Config.Agent || v.Files.Password == "" {
		return errdefs.New(api.CodeWrongState, "%s has no account to log in to", v.Name).WithHint("Make one with `mirage prep %s` (vm_prep).", v.Name)
	}
	admin, err := account.Read(v.Path(v.Files.Password))
	if err != nil {
		return err
	}
	defer progress.Begin(ctx, "Logging "+admin.Name+" in to "+v.Name, 0).End()
	wasStopped, loggedIn := v.Memory == nil && !v.Status.State.Live(), false
	err = h.withGuest(ctx, v, func(guest *Guest) (err error) {
		system := macos.ThroughAgent(guest.Client)
		if loggedIn, err = system.LoggedIn(ctx, admin); err != nil {
			return err
		}
		return system.EnableAutologin(ctx, admin)
	})
	if err == nil && !loggedIn {
		_, err = h.Stop(ctx, v, false)
	}
	if err == nil {
		err = h.withGuest(ctx, v, func(guest *Guest) error { return macos.ThroughAgent(guest.Client).FinishAutologin(ctx, admin) })
	}
	if wasStopped {
		_, stopErr := h.Stop(context.WithoutCancel(ctx), v, false)
		err = errors.Join(err, stopErr)
	}
	return err
}
