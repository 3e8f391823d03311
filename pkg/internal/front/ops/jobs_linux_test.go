package ops_test

import (
	"context"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/tests/rig"
)

// Without the id, a VM that is renamed before the gate looks would not be judged at all.
func TestACallOnAnothersJobHoldsToTheVMThatMadeTheJobVisible(t *testing.T) {
	svc := machinetest.New(t)
	v := machinetest.Create(t, svc, "", "box")
	// No supervisor has followed this job, so its record has only the VM's name.
	var jobID string
	keep := func(_ context.Context, j *job.Job, _ op.Request) (_ op.Result, err error) {
		j.Describe(v.Name, "make")
		jobID, err = j.Keep()
		return op.Result{}, err
	}
	runner := &job.Runner{Folder: svc.Jobs.Folder}
	_, err := runner.Run(t.Context(), op.Request{Op: api.VMExec.Name()}, keep)
	rig.Must(t, err)

	jobGet, err := ops.Find(api.JobGet.Name())
	rig.Must(t, err)
	call := &ops.Call{Services: svc, Client: op.Client{Name: "agent", Profile: "default"}}
	resolved, err := jobGet.Resolve(t.Context(), call, op.Encode(api.JobGetArgs{Job: jobID}))
	rig.Must(t, err)

	judgedID, _ := resolved.Needs.ID(op.VMTarget, v.Name)
	rig.Equal(t, "the id that the gate judges", judgedID, v.ID)
}
