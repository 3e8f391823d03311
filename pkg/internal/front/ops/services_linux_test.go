package ops_test

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

// servingVM is the running VM "web", and a person who makes calls on it.
type servingVM struct {
	t     *testing.T
	local *engine.Engine
}

func newServingVM(t *testing.T, services ...string) servingVM {
	t.Helper()
	machinetest.Running(t, machinetest.New(t), "web")
	local, err := engine.New(engine.Options{})
	rig.Must(t, err)
	t.Cleanup(local.Close)
	s := servingVM{t: t, local: local}
	s.set(api.ConfigureArgs{DefaultsArgs: api.DefaultsArgs{Services: services}})
	return s
}

func ask[In, Out any](s servingVM, operation api.Operation[In, Out], in In) Out {
	s.t.Helper()
	out, err := op.Invoke(s.t.Context(), s.local, op.Request{}, operation, in)
	rig.Must(s.t, err)
	return out
}

func (s servingVM) set(args api.ConfigureArgs) {
	s.t.Helper()
	args.Name = "web"
	ask(s, api.VMConfigure, args)
}

func (s servingVM) wait(args api.InfoArgs) error {
	args.Name = "web"
	_, err := op.Invoke(s.t.Context(), s.local, op.Request{}, api.VMInfo, args)
	return err
}

func (s servingVM) log(service string) string {
	return ask(s, api.VMLogs, api.LogsArgs{Name: "web", Service: service}).Text
}

func (s servingVM) awaitLog(text string, times int) {
	s.t.Helper()
	rig.Eventually(s.t, "the log has "+text, func() bool { return strings.Count(s.log(""), text) == times })
}

func TestServicesRunAgainWhenTheGuestRebootsItself(t *testing.T) {
	s := newServingVM(t, "once=echo done", "server=echo up; sleep 600")
	s.awaitLog("server | up", 1)
	s.awaitLog("exited with status 0", 1)
	ask(s, api.VMExec, api.ExecArgs{Name: "web", CommandArgs: api.CommandArgs{Command: "(sleep 0.3; reboot -f) &"}})
	s.awaitLog("once | done", 2)
	s.awaitLog("server | up", 2)
	rig.Equal(t, "the restarts", ask(s, api.VMInfo, api.InfoArgs{Name: "web"}).Services[1].Restarts, 0)
}

// A fake guest's memory has its files but no process, as if its agent had crashed.
func TestANewAgentGetsOnlyTheServicesThatRan(t *testing.T) {
	s := newServingVM(t, "once=echo done", "server=echo up; sleep 600")
	s.awaitLog("server | up", 1)
	s.awaitLog("exited with status 0", 1)
	ask(s, api.VMSuspend, api.SuspendArgs{Name: "web"})
	rig.Must(t, s.wait(api.InfoArgs{Healthy: true}))
	s.awaitLog("server | up", 2)
	rig.Contains(t, s.log("server"), "agent has restarted")
	rig.Equal(t, "the runs of the other", strings.Count(s.log("once"), "done"), 1)
}

func TestAChangeToAPausedVMWaitsForIt(t *testing.T) {
	s := newServingVM(t, `app=echo "mode=$MODE"; sleep 600`)
	s.awaitLog("mode=\n", 1)
	ask(s, api.VMPause, api.PauseArgs{Name: "web"})
	s.set(api.ConfigureArgs{DefaultsArgs: api.DefaultsArgs{Env: []string{"MODE=new"}}})
	ask(s, api.VMResume, api.ResumeArgs{Name: "web"})
	s.awaitLog("mode=new\n", 1)

	s.set(api.ConfigureArgs{UnsetArgs: api.UnsetArgs{UnsetServices: []string{"app"}}})
	rig.Equal(t, "the stops", strings.Count(s.log("app"), "exited with status 143"), 2)
	rig.Equal(t, "the default log", ask(s, api.VMLogs, api.LogsArgs{Name: "web"}).Source, "supervisor")
}

func TestATimeOutExplainsItself(t *testing.T) {
	s := newServingVM(t, `app=printf '\033[31mno config'; exit 3`, "other=sleep 600")
	rig.Eventually(t, "the service has failed", func() bool {
		return ask(s, api.VMInfo, api.InfoArgs{Name: "web"}).Services[0].LastExit != nil
	})
	err := s.wait(api.InfoArgs{Port: 80, WaitS: 1})
	rig.Equal(t, "it is a time-out", errdefs.Is(err, api.CodeTimeout), true)
	rig.Contains(t, err.Error(), "nothing in the guest answers on port 80", "last exit: 3", "    no config\n")
	rig.Equal(t, "the healthy service is named", strings.Contains(err.Error(), "other"), false)
}

func TestAWaitEndsWithItsVM(t *testing.T) {
	s := newServingVM(t)
	outcome := make(chan error)
	go func() { outcome <- s.wait(api.InfoArgs{Exec: "touch /tried; sleep 600", TimeoutS: new(0.0)}) }()
	rig.Must(t, s.wait(api.InfoArgs{Exec: "test -e /tried"}))
	ask(s, api.VMStop, api.StopArgs{Name: "web", Force: true})
	rig.Equal(t, "it says that the VM has stopped", errdefs.From(<-outcome).Code, api.CodeWrongState)
}

// Like Apple's framework, the fake driver measures nothing itself.
func TestStatsAskTheGuestAndWakeNothing(t *testing.T) {
	s := newServingVM(t)
	usage := ask(s, api.VMStats, api.StatsArgs{}).VMs[0]
	if usage.CPUPercent == nil || usage.DiskReadBytes == nil || usage.MemoryUsedBytes == nil || usage.NetSentBytes == nil {
		t.Errorf("a figure is missing: %s", op.Encode(usage))
	}
	ask(s, api.VMSuspend, api.SuspendArgs{Name: "web"})
	rig.Equal(t, "the VMs that run", len(ask(s, api.VMStats, api.StatsArgs{}).VMs), 0)
	usage = ask(s, api.VMStats, api.StatsArgs{Names: []string{"web"}}).VMs[0]
	rig.Equal(t, "the state", usage.State, api.StateSuspended)
	rig.Equal(t, "its load", usage.CPUPercent, nil)
}
