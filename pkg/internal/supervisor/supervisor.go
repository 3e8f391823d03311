// Package supervisor holds one VM from start to end. Whatever must happen
// happens here, because a front can be killed at any moment: ending the
// hypervisor, destroying a scratch VM whose holder has gone, expiry, and keeping
// the record true.
//
// To follow a VM's life, start at Supervisor.Start and Supervisor.run. boot.go starts the
// machine, agent.go connects to its agent, transition.go orders the changes to a running
// machine, and end.go records how it ended.
package supervisor

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/health"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/supervisor/service"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// orphanTimeout is how long a supervisor waits for the front that spawned it.
const orphanTimeout = 10 * time.Second

// Supervisor implements control.Service.
type Supervisor struct {
	driver hypervisor.Driver
	home   store.Home
	// claim is the VM's lock.
	claim *os.File
	// orphan ends a supervisor whose front never calls Start.
	orphan *time.Timer

	// life ends when the VM does. Its cause is an *ending.
	life   context.Context
	cancel context.CancelCauseFunc

	// These five are closed in this order.
	launched chan struct{} // Start has taken a VM
	started  chan struct{} // the hypervisor runs the machine
	ready    chan struct{} // the start has succeeded
	recorded chan struct{} // the record shows how the VM has ended
	done     chan struct{} // the process may exit
	// released is closed when the holder of a scratch VM has let go.
	released chan struct{}
	release  func()
	// held is set once a scratch VM has a holder, or has waited too long for one.
	held atomic.Bool
	// stopping is how the VM ends once a guest that was asked to shut down has done so.
	stopping atomic.Pointer[ending]
	// shutdownAsked is set as soon as a shutdown is wanted, even of a guest that is not ready.
	shutdownAsked atomic.Bool

	loggedEnding, destroyed sync.Once

	// These are set by Start.
	launch   control.Launch
	log      *zap.Logger
	logFile  *vmlog.Writer
	console  *console
	mountLog *vmlog.Writer

	// These are set before started is closed.
	driverInfo vm.Hypervisor
	machine    hypervisor.Machine
	uplink     *uplink
	// volumes are in the order of Config.Volumes, with nil for a copy. Once the machine runs, only
	// a transition uses them.
	volumes  []*store.Volume
	history  ramHistory
	services *service.Manager

	agent    agentSession
	mounts   mounts
	activity activity
	jobs     jobs
	merges   merges

	hypervisorHealth, agentHealth *health.Monitor
	// halted says that the guest's processors stand still, for a pause or a save.
	halted atomic.Bool

	// transition admits one pause, resume, save or reconfiguration at a time.
	transition sync.Mutex

	vmMu sync.Mutex
	vm   *store.VM
}

// New returns a supervisor that waits for its Start. It keeps claim, the VM's
// lock, until the VM has ended.
func New(driver hypervisor.Driver, home store.Home, claim *os.File) *Supervisor {
	s := &Supervisor{
		driver:   driver,
		home:     home,
		claim:    claim,
		launched: make(chan struct{}),
		started:  make(chan struct{}),
		ready:    make(chan struct{}),
		recorded: make(chan struct{}),
		done:     make(chan struct{}),
		released: make(chan struct{}),
	}
	s.setUpMonitors()
	s.release = sync.OnceFunc(func() { close(s.released) })
	s.life, s.cancel = context.WithCancelCause(context.Background())
	s.orphan = time.AfterFunc(orphanTimeout, func() { close(s.done) })
	return s
}

// Done is closed when the process may exit.
func (s *Supervisor) Done() <-chan struct{} { return s.done }

// Start takes charge of a VM and boots it in the background.
func (s *Supervisor) Start(_ context.Context, launch control.Launch) (err error) {
	if !s.orphan.Stop() {
		return errdefs.New(api.CodeWrongState, "this supervisor takes no VM any more")
	}
	defer func() {
		if err != nil {
			close(s.done)
		}
	}()
	launch.Dir = s.home.VMDir(launch.Dir)
	s.launch = launch
	loaded, err := s.home.Load(launch.Dir)
	if err != nil {
		return err
	}
	s.vmMu.Lock()
	s.vm = loaded
	s.vmMu.Unlock()
	err = s.update(func(r *store.Record) {
		r.Status = store.Status{
			State:    api.StateStarting,
			Started:  time.Now().UTC(),
			PID:      os.Getpid(),
			Socket:   launch.Socket,
			Protocol: control.Protocol,
			Revision: store.RecordRevision,
		}
	})
	if err != nil {
		return err
	}
	s.openLogs(loaded.LogDir())
	s.log.Info("starting",
		zap.String("vm", loaded.Name),
		zap.String("id", loaded.ID),
		zap.String("version", programs.Version()),
		zap.Int("pid", os.Getpid()))
	close(s.launched)
	if loaded.Role != store.Kept {
		go s.awaitHolder()
	}
	go func() {
		s.run()
		s.finish()
	}()
	return nil
}

func (s *Supervisor) openLogs(dir string) {
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime = zapcore.ISO8601TimeEncoder
	encoding.EncodeDuration = zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(encoding)
	s.logFile = vmlog.NewWriter(dir, vmlog.Supervisor)
	s.log = zap.New(zapcore.NewCore(encoder, zapcore.AddSync(s.logFile), zap.InfoLevel))
	zap.ReplaceGlobals(s.log) // for the stack of a panic that a shared package catches
	s.mountLog = vmlog.NewWriter(dir, vmlog.Mounts)
	s.console = newConsole(dir, s.confirmPanic)
}

// run returns when the machine has ended, or has failed to begin.
func (s *Supervisor) run() {
	if err := s.boot(); err != nil {
		s.failStart(err)
		return
	}
	close(s.started)
	context.AfterFunc(s.life, s.machine.Kill)
	s.showWindow()
	go s.stayConnected()
	go s.watchLifetime()

	err := s.machine.Wait()
	switch {
	case s.stopping.Load() != nil:
		s.end(*s.stopping.Load())
	case !s.isReady():
		s.failStart(errors.Join(errors.New("the guest ended before its agent answered"), err))
	case err != nil:
		s.end(ending{crashed: true, reason: err.Error()})
	default:
		s.end(ending{reason: "the guest powered itself off"})
	}
}

// Ready waits for the outcome of the start.
func (s *Supervisor) Ready(ctx context.Context) error {
	if s.isReady() {
		return s.checkAlive()
	}
	ctx, stopWatching := s.hypervisorHealth.Watch(ctx)
	defer stopWatching()
	select {
	case <-s.ready:
	case <-s.life.Done():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return s.checkAlive()
}

func (s *Supervisor) isReady() bool { return isClosed(s.ready) }

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
