package prep

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/macos"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// remoteLoginTimeout is how long a system that is set up already may take to answer SSH.
const remoteLoginTimeout = 3 * time.Minute

// The reasons for which a macOS system cannot get the agent by SSH.
var (
	errNoRemoteLogin = errors.New("neither Tart's account nor Lume's could log in")
	errAgentRefused  = errors.New("its account could not install the agent")
)

const prepInsteadHint = "Run `mirage prep NAME` (vm_prep) on a VM of it, which edits the disk instead."

// publishedAccounts are the administrators that Tart's and Lume's images come with.
func publishedAccounts() []account.Account {
	return []account.Account{{Name: "admin", Password: "admin"}, {Name: "lume", Password: "lume"}}
}

// adoptMac boots a copy of a macOS system in the stage, and sends it the agent by SSH.
// Unlike an edit of its disk, that needs no sudo on the host.
func (s *Service) adoptMac(
	ctx context.Context, stage *store.Stage, base machine.Base, record store.Record,
) (vm.Files, error) {
	agent, err := spawn.AgentPath(base.Bundle.Config)
	if err != nil {
		return vm.Files{}, err
	}
	step := progress.Begin(ctx, "Booting macOS once to install the agent", 0)
	defer step.End()
	copied, err := cloneMac(base, stage)
	if err != nil {
		return vm.Files{}, err
	}
	admin, err := s.installBySSH(ctx, copied, record, agent)
	if err != nil {
		return vm.Files{}, err
	}
	files := copied.Bundle.Files
	if admin.Name == account.Name {
		files.Password = newPasswordName()
		if err := account.Write(stage.Path(files.Password), admin.Password); err != nil {
			return vm.Files{}, err
		}
	}
	// Commands run without the grant, and a screenshot says what it lacks.
	if err := macos.GrantPrivacy(ctx, stage.Path(files.Disk), agent); err != nil {
		zap.L().Warn("the agent was not granted the screen", zap.Error(err))
	}
	if ctx.Err() != nil {
		return vm.Files{}, context.Cause(ctx)
	}
	if err := hostfs.Sync(stage.Path(files.Disk)); err != nil {
		return vm.Files{}, err
	}
	return files, hostfs.Sync(stage.Path(files.NVRAM))
}

// cloneMac puts copies of a base's disk and NVRAM in the stage, which may be written.
func cloneMac(base machine.Base, stage *store.Stage) (machine.Base, error) {
	from := base.Bundle.Files
	to := vm.Files{
		Disk:       disk.NewRawName(),
		NVRAM:      vm.NewID() + ".nvram",
		AgentBuild: spawn.AgentBuild(base.Bundle.Config),
	}
	if err := hostfs.Clone(filepath.Join(base.Dir, from.Disk), stage.Path(to.Disk)); err != nil {
		return machine.Base{}, err
	}
	if err := hostfs.Clone(filepath.Join(base.Dir, from.NVRAM), stage.Path(to.NVRAM)); err != nil {
		return machine.Base{}, err
	}
	copied := machine.Base{Dir: stage.Dir, Bundle: base.Bundle}
	copied.Bundle.Files = to
	return copied, nil
}

// installBySSH boots the base's own files, not a copy of them, and returns the account
// that let it in.
func (s *Service) installBySSH(
	ctx context.Context, base machine.Base, record store.Record, agent string,
) (account.Account, error) {
	// The helper gets hard links to the files, and writes to them since they are marked so.
	base.Bundle.Files.Writable = true
	helper, err := s.VMs.LaunchReady(ctx, base, isolatedHelper(base, record), control.Launch{})
	if err != nil {
		return account.Account{}, err
	}
	defer helper.Destroy() //nolint:errcheck // the next sweep finds what is left

	loginCtx, cancel := context.WithTimeout(ctx, remoteLoginTimeout)
	defer cancel()
	login, err := macos.ThroughSSH(loginCtx, sshDialer(helper), publishedAccounts()...)
	if ctx.Err() == nil && errdefs.Is(err, api.CodeTimeout) {
		cause := wire.Printable(err.Error())
		return account.Account{}, errdefs.New(api.CodeUnsupported, "%w: %s", errNoRemoteLogin, cause).
			WithHint(prepInsteadHint)
	}
	if err != nil {
		return account.Account{}, helper.Explain(err)
	}
	defer login.Close()
	if err := sendAgent(ctx, login.Guest, agent); err != nil {
		return account.Account{}, err
	}
	_, err = helper.Supervisor.Stop(ctx, false)
	return login.Account, err
}

// isolatedHelper returns the record of a helper that boots base with the CPUs and memory of
// the wanted VM, and can reach nothing.
func isolatedHelper(base machine.Base, wanted store.Record) store.Record {
	helper := store.Record{Source: wanted.Source, Owner: wanted.Owner, Role: store.Helper}
	helper.Config = base.Bundle.Config
	helper.Config.CPUs = wanted.Config.CPUs
	helper.Config.MemoryMB = wanted.Config.MemoryMB
	helper.Config.Network = vm.Network{Mode: api.NetNone}
	helper.Config.Mounts = nil
	helper.Config.LocalDirs = nil
	helper.Config.Extras = vm.Extras{}
	return helper
}

// sendAgent is installAndPowerOff with the error that says that the guest has refused.
func sendAgent(ctx context.Context, guest macos.Guest, agent string) error {
	err := installAndPowerOff(ctx, guest, agent)
	// The account may not be allowed to use sudo, or the guest's disk may be full.
	if macos.CommandFailed(err) {
		return errdefs.New(api.CodeUnsupported, "%w: %s", errAgentRefused, err.Error()).WithHint(prepInsteadHint)
	}
	return err
}

func installAndPowerOff(ctx context.Context, guest macos.Guest, agent string) error {
	if err := guest.StayAwake(ctx); err != nil {
		return err
	}
	if err := guest.InstallAgent(ctx, agent); err != nil {
		return err
	}
	return guest.PowerOff(ctx)
}

// sshDialer returns a way to the guest's SSH server, which works without a network.
func sshDialer(guest *machine.Guest) func(context.Context) (io.ReadWriteCloser, error) {
	return func(ctx context.Context) (io.ReadWriteCloser, error) {
		conn, _, err := guest.Supervisor.Open(ctx, control.SSH)
		return conn, err
	}
}
