package machine

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/macos"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/programs"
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

// adoptMac boots a copy of a macOS system, and sends it the agent by SSH. Unlike an edit
// of its disk, that needs no sudo on the host.
func (h *Host) adoptMac(ctx context.Context, stage *store.Stage, bundle *vm.Bundle, dir string, record store.Record) error {
	agent, err := programs.Guest(api.MacOS, api.ARM64)
	if err != nil {
		return err
	}
	defer progress.Begin(ctx, "Booting macOS once to install the agent", 0).End()
	files := vm.Files{Disk: disk.NewRawName(), NVRAM: vm.NewID() + ".nvram", AgentBuild: agentBuild(bundle.Config)}
	if err := hostfs.Clone(filepath.Join(dir, bundle.Files.Disk), stage.Path(files.Disk)); err != nil {
		return err
	}
	if err := hostfs.Clone(filepath.Join(dir, bundle.Files.NVRAM), stage.Path(files.NVRAM)); err != nil {
		return err
	}
	bundle.Files = files

	admin, err := h.installBySSH(ctx, origin{dir: stage.Dir, bundle: *bundle}, record, agent)
	if err != nil {
		return err
	}
	if admin.Name == account.Name {
		bundle.Files.Password = vm.NewID() + ".password"
		if err := account.Write(stage.Path(bundle.Files.Password), admin.Password); err != nil {
			return err
		}
	}
	// Commands run without the grant, and a screenshot says what it lacks.
	if err := macos.GrantPrivacy(ctx, stage.Path(files.Disk), agent); err != nil {
		zap.L().Warn("the agent was not granted the screen", zap.Error(err))
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return errors.Join(hostfs.Sync(stage.Path(files.Disk)), hostfs.Sync(stage.Path(files.NVRAM)))
}

// installBySSH boots the origin's own files, not a copy of them, and returns the account
// that let it in.
func (h *Host) installBySSH(ctx context.Context, o origin, record store.Record, agent string) (account.Account, error) {
	// The helper gets hard links to the files, and writes to them since they are marked so.
	o.bundle.Files.Writable = true
	helperRecord := store.Record{Source: record.Source, Owner: record.Owner, Role: store.Helper}
	helperRecord.Config = o.bundle.Config
	helperRecord.Config.CPUs = record.Config.CPUs
	helperRecord.Config.MemoryMB = record.Config.MemoryMB
	helperRecord.Config.Network = vm.Network{Mode: api.NetNone}
	helperRecord.Config.Mounts = nil
	helperRecord.Config.Extras = vm.Extras{}
	helper, err := h.launchHeld(ctx, o, helperRecord, control.Launch{})
	if err != nil {
		return account.Account{}, err
	}
	if err := helper.awaitReady(ctx); err != nil {
		return account.Account{}, err
	}
	defer helper.destroy() //nolint:errcheck // Sweep finds what is left

	waiting, cancel := context.WithTimeout(ctx, remoteLoginTimeout)
	defer cancel()
	login, err := macos.ThroughSSH(waiting, helper.dialSSH, publishedAccounts()...)
	if ctx.Err() == nil && errdefs.Is(err, api.CodeTimeout) {
		return account.Account{}, errdefs.New(api.CodeUnsupported, "%w: %s", errNoRemoteLogin, wire.Printable(err.Error())).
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

// sendAgent installs the agent, and begins a shutdown.
func sendAgent(ctx context.Context, guest macos.Guest, agent string) error {
	err := guest.StayAwake(ctx)
	if err == nil {
		err = guest.InstallAgent(ctx, agent)
	}
	if err == nil {
		err = guest.PowerOff(ctx)
	}
	// The account may not be allowed to use sudo, or the guest's disk may be full.
	if macos.CommandFailed(err) {
		return errdefs.New(api.CodeUnsupported, "%w: %s", errAgentRefused, err.Error()).WithHint(prepInsteadHint)
	}
	return err
}

func (g *Guest) dialSSH(ctx context.Context) (io.ReadWriteCloser, error) {
	conn, _, err := g.Supervisor.Open(ctx, control.SSH)
	return conn, err
}
