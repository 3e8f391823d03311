package ops_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

const showDefaults = `echo "$A,$B,$(pwd)"`

func (d *desk) line(name, command string) string {
	d.t.Helper()
	args := api.ExecArgs{Name: name, CommandArgs: api.CommandArgs{Command: command}}
	return strings.TrimSpace(doAt(d, api.VMExec, args).Stdout)
}

func (d *desk) listed(args api.ListArgs) string {
	d.t.Helper()
	var names []string
	for _, v := range doAt(d, api.VMList, args).VMs {
		names = append(names, v.Name)
	}
	return strings.Join(names, " ")
}

func TestDefaultsChangeAtOnceAndAreInherited(t *testing.T) {
	d := newDesk(t, "true")
	given := api.DefaultsArgs{Env: []string{"A=1", "B=2"}, Cwd: "app", Labels: []string{"team=web", "tmp"}}
	doAt(d, api.VMCreate, api.CreateArgs{Name: "box", Start: true, DefaultsArgs: given})
	rig.Equal(t, "at first", d.line("box", showDefaults), "1,2,/root/app")
	doAt(d, api.VMSnapshot, api.SnapshotArgs{Name: "box", Snapshot: "first"})

	doAt(d, api.VMConfigure, api.ConfigureArgs{
		Name:         "box",
		DefaultsArgs: api.DefaultsArgs{Env: []string{"A=3"}},
		UnsetArgs:    api.UnsetArgs{UnsetEnv: []string{"B"}, UnsetCwd: true, UnsetLabels: []string{"tmp"}},
	})
	rig.Equal(t, "while it runs", d.line("box", showDefaults), "3,,/root")
	doAt(d, api.VMSuspend, api.SuspendArgs{Name: "box"})
	doAt(d, api.VMConfigure, api.ConfigureArgs{Name: "box", DefaultsArgs: api.DefaultsArgs{Cwd: "/tmp"}})
	rig.Equal(t, "after a change while suspended", d.line("box", showDefaults), "3,,/tmp")

	own := api.DefaultsArgs{Env: []string{"B=4"}, Labels: []string{"team=db"}}
	doAt(d, api.VMClone, api.CloneArgs{Source: "box@first", Name: "copy", DefaultsArgs: own})
	rig.Equal(t, "in a clone of the snapshot", d.line("copy", showDefaults), "1,4,/root/app")
	ran := doAt(d, api.VMRun, api.RunArgs{Image: "box", CommandArgs: api.CommandArgs{Command: showDefaults}})
	rig.Equal(t, "in a run", ran.Stdout, "3,,/tmp\n")
	doAt(d, api.VMClone, api.CloneArgs{Source: "box", Name: "idle"})

	for labels, want := range map[string]string{
		"team": "box copy idle", "team=web": "box idle", "team=": "", "tmp=": "copy", "team tmp": "copy",
	} {
		rig.Equal(t, "with "+labels, d.listed(api.ListArgs{Labels: strings.Fields(labels)}), want)
	}
	suspended := api.ListArgs{Labels: []string{"team=web"}, State: api.StateSuspended}
	rig.Equal(t, "the suspended ones", d.listed(suspended), "idle")
}

func TestBadDefaultsLeaveNoVM(t *testing.T) {
	d := newDesk(t, "true")
	for _, args := range []api.DefaultsArgs{
		{Env: []string{"=x"}}, {User: "a b"}, {Cwd: "~/src"}, {Labels: []string{"=x"}}, {Labels: []string{"a b=c"}},
		{Services: []string{"nginx"}}, {Services: []string{"npm start"}}, {Services: []string{"main="}},
		{Services: []string{"../a=true"}}, {Services: []string{"a=true", "A=false"}},
	} {
		refusedAt(d, api.CodeInvalidArgument, api.VMCreate, api.CreateArgs{Name: "box", DefaultsArgs: args})
	}
	long := strings.Repeat("x", 130000)
	var many []string
	for i := range 9 {
		many = append(many, fmt.Sprintf("V%d=%s", i, long))
	}
	// An export writes these as JSON, in which each < takes six bytes.
	var escaped []string
	for i := range 50 {
		escaped = append(escaped, fmt.Sprintf("V%d=%s", i, strings.Repeat("<", 4000)))
	}
	for _, args := range []api.DefaultsArgs{
		{Env: []string{"A=" + long + long}}, {Env: many}, {Services: many}, {Labels: many[:1]},
		{Env: escaped}, {Services: escaped}, {Labels: escaped},
	} {
		_, err := tryAt(d, api.VMCreate, api.CreateArgs{Name: "box", DefaultsArgs: args})
		rig.Equal(t, "too much is refused", err != nil && len(err.Error()) < 200, true)
	}
	rig.Equal(t, "the VMs", d.listed(api.ListArgs{}), "")
}

func TestAWorkingFolderBesideAWorkspace(t *testing.T) {
	d := newDesk(t, "mkdir web; echo page > web/index; echo extra > notes")
	doAt(d, api.VMCreate, api.CreateArgs{
		Name:         "box",
		Start:        true,
		WorkspaceArg: thisFolder,
		CopyIn:       []string{"notes:copied"},
		DefaultsArgs: api.DefaultsArgs{Cwd: "web"},
	})
	rig.Equal(t, "a relative folder", d.line("box", "echo $(pwd) $(cat index copied)"), "/workspace/web page extra")
	doAt(d, api.VMConfigure, api.ConfigureArgs{Name: "box", UnsetArgs: api.UnsetArgs{UnsetCwd: true}})
	rig.Equal(t, "after a reset", d.line("box", "pwd"), "/workspace")
}

func TestCopiesComeBeforeServices(t *testing.T) {
	d := newDesk(t, "echo settings > conf")
	for name, start := range map[string]bool{"started": true, "stopped": false} {
		made := doAt(d, api.VMCreate, api.CreateArgs{
			Name:         name,
			Start:        start,
			CopyIn:       []string{"conf:/etc/app/conf"},
			DefaultsArgs: api.DefaultsArgs{Services: []string{"app=cat /etc/app/conf >>/seen 2>&1; sync; sleep 999"}},
		})
		rig.Equal(t, name+" runs", made.State == api.StateRunning, start)
		doAt(d, api.VMStart, api.StartArgs{Name: name})
		seen := d.line(name, "until [ -s /seen ]; do sleep 0.05; done; cat /seen")
		rig.Equal(t, "what the service of "+name+" saw", seen, "settings")
	}
}

func TestAFailedCopyOrATakenPortLeavesNoVM(t *testing.T) {
	d := newDesk(t, "mkdir folder; touch folder/file")
	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	rig.Must(t, err)
	defer taken.Close()
	ports := api.PortsArg{Ports: []string{"81", taken.Addr().String() + ":80"}}
	for _, args := range []api.CreateArgs{
		{CopyIn: []string{"missing:/in"}},
		{CopyIn: []string{"folder/file:/in", "folder:/in/below"}, MachineArgs: withVolumes("data:/data")},
		{PortsArg: ports},
		{PortsArg: ports, Start: true},
		{PortsArg: api.PortsArg{Ports: []string{"1-300"}}},
	} {
		args.Name = "box"
		if _, err := tryAt(d, api.VMCreate, args); err == nil {
			t.Fatalf("%+v made a VM", args)
		}
		left := d.listed(api.ListArgs{}) + d.listed(api.ListArgs{Deleted: true}) + d.volumeNames()
		rig.Equal(t, "what is left", left, "")
	}
}

func TestARunInTheBackgroundIsAnsweredWithItsPorts(t *testing.T) {
	d := newDesk(t, "true")
	args := api.RunArgs{PortsArg: api.PortsArg{Ports: []string{"80", "53/udp"}}}
	args.Command = "sleep 999"
	args.Background = true
	answer := doAt(d, api.VMRun, args)
	defer doAt(d, api.JobCancel, api.JobCancelArgs{Job: answer.Job})
	if len(answer.Forwards) != 2 || answer.Forwards[1].Protocol != api.UDP {
		t.Fatalf("the forwards: %+v", answer.Forwards)
	}
	again := api.PortsArg{Ports: []string{answer.Forwards[0].Address() + ":80"}}
	refusedAt(d, api.CodeAlreadyExists, api.VMRun, api.RunArgs{PortsArg: again})
}

func TestARunStartsNoService(t *testing.T) {
	d := newDesk(t, "true")
	service := api.DefaultsArgs{Services: []string{"app=sleep 999"}}
	doAt(d, api.VMCreate, api.CreateArgs{Name: "box", DefaultsArgs: service})
	servicesOfRun := func(cold bool) int {
		t.Helper()
		args := api.RunArgs{Image: "box", Cold: cold}
		args.Command = "sleep 999"
		args.Background = true
		id := doAt(d, api.VMRun, args).Job
		defer doAt(d, api.JobCancel, api.JobCancelArgs{Job: id})
		name := doAt(d, api.JobGet, api.JobGetArgs{Job: id}).Name
		return len(doAt(d, api.VMInfo, api.InfoArgs{Name: name}).Services)
	}
	rig.Equal(t, "from a disk", servicesOfRun(false), 0)
	doAt(d, api.VMStart, api.StartArgs{Name: "box"})
	rig.Equal(t, "booted cold", servicesOfRun(true), 0)
	rig.Equal(t, "forked from a memory", servicesOfRun(false), 1)
}

func TestAServiceCannotDifferFromAnotherOnlyInCase(t *testing.T) {
	d := newDesk(t, "true")
	doAt(d, api.VMCreate, api.CreateArgs{Name: "box", DefaultsArgs: api.DefaultsArgs{Services: []string{"web=true"}}})
	change := api.ConfigureArgs{Name: "box", DefaultsArgs: api.DefaultsArgs{Services: []string{"Web=true"}}}
	refusedAt(d, api.CodeInvalidArgument, api.VMConfigure, change)
	change.UnsetServices = []string{"web"}
	doAt(d, api.VMConfigure, change)
}

func TestRemovingWhatIsNotThereSaysSo(t *testing.T) {
	d := newDesk(t, "true")
	given := api.DefaultsArgs{Env: []string{"TOKEN=1"}, Labels: []string{"team"}, Services: []string{"worker=true"}}
	doAt(d, api.VMCreate, api.CreateArgs{Name: "box", DefaultsArgs: given})
	unset := api.UnsetArgs{UnsetEnv: []string{"TOKN"}, UnsetLabels: []string{"team"}, UnsetServices: []string{"wroker"}}
	notices := doAt(d, api.VMConfigure, api.ConfigureArgs{Name: "box", UnsetArgs: unset}).Notices
	rig.Equal(t, "the notices", len(notices), 2)
	rig.Contains(t, strings.Join(notices, "\n"), `no variable "TOKN"`, "TOKEN", `no service "wroker"`, "worker")
}

func TestVariablesAndServicesAreNamedWhenTheyTravel(t *testing.T) {
	d := newImageDesk(t)
	given := api.DefaultsArgs{
		Env:      []string{"STRIPE=canary", "DB_PASSWORD=canary"},
		Services: []string{"db=redis-server --requirepass canary"},
	}
	doAt(d.desk, api.VMConfigure, api.ConfigureArgs{Name: "box", DefaultsArgs: given})
	expect := func(notices []string, parts ...string) {
		t.Helper()
		text := strings.Join(notices, "\n")
		rig.Contains(t, text, parts...)
		rig.Equal(t, "a notice has a value", strings.Contains(text, "canary"), false)
	}
	commit := api.ImageCommitArgs{Name: "box", NewImageArgs: api.NewImageArgs{Image: "first"}}
	expect(doAt(d.desk, api.ImageCommit, commit).Notices, `read: "DB_PASSWORD", "STRIPE".`, "the service db")
	push := api.ImagePushArgs{Image: "first", Reference: d.registry + "/app"}
	push.DryRun = true
	expect(doAt(d.desk, api.ImagePush, push).Notices, `read: "DB_PASSWORD".`)

	d.commit("app", "")
	create := api.CreateArgs{Name: "new", Image: "app"}
	expect(doAt(d.desk, api.VMCreate, create).Notices, "The image brings services", ": db.")
	create.Name = "own"
	create.Services = []string{"db=true"}
	rig.Equal(t, "notices of a service that the call gave", len(doAt(d.desk, api.VMCreate, create).Notices), 0)
}
