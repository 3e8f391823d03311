package services_test

import (
	"context"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func TestMain(m *testing.M) { machinetest.Main(m) }

func TestAVMFoundInATurnHasThatTurn(t *testing.T) {
	svc := machinetest.New(t)
	v := machinetest.Create(t, svc, "", "box")
	// Without the turn, the change would wait for the operation that it is part of.
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	rig.Must(t, svc.InTurn(ctx, v, "the test", store.InOrder, func(inTurn *services.Services) error {
		source, err := inTurn.Blueprints.FindSource("box", "", inTurn.Home.Find)
		rig.Must(t, err)
		return inTurn.VMs.Reconfigure(ctx, source.VM, func(r *store.Record) { r.Config.CPUs++ })
	}))
}

func TestAdmissionIsAskedForARunAndNotForItsSpare(t *testing.T) {
	svc := machinetest.New(t)
	settings := svc.Settings
	settings.Spares.CLI = true
	var asked []store.Role
	admit := func(_ context.Context, v *store.VM) error {
		asked = append(asked, v.Role)
		return nil
	}
	svc = services.New(svc.Home, settings, services.Options{Admission: admit})
	defer svc.Warm.DropCaches(t.Context())
	source, err := svc.Blueprints.DefaultSource(vm.HostArch)
	rig.Must(t, err)

	for _, want := range []api.Warmth{api.Warm, api.FromSpare} {
		scratch, err := svc.Warm.Scratch(t.Context(), blueprint.Blueprint{Source: source}, false)
		rig.Must(t, err)
		rig.Equal(t, "warmth", scratch.Warmth, want)
		rig.Must(t, scratch.Close())
	}
	// The helper is the boot that makes the template.
	rig.Equal(t, "the VMs that were admitted", fmt.Sprint(asked), "[helper run]")
}

// This sets every plain setting that there is, so it covers a new one with no edit.
func TestClonesAndImagesInheritEverySetting(t *testing.T) {
	svc := machinetest.New(t)
	v := machinetest.Create(t, svc, "", "source")
	rig.Must(t, v.Update(func(r *store.Record) {
		setUnsetFields(reflect.ValueOf(&r.Config).Elem())
		setUnsetFields(reflect.ValueOf(&r.Config.Hardware).Elem())
		r.Config.AgentPending = false // this would have the image adopted
	}))
	clone := machinetest.Create(t, svc, "source", "clone")
	rig.Equal(t, "the clone", fmt.Sprintf("%+v", clone.Config), fmt.Sprintf("%+v", v.Config))

	source, err := svc.Blueprints.FindSource("source", "", svc.Home.Find)
	rig.Must(t, err)
	image, err := svc.Exporter.Commit(t.Context(), source, images.Target{Name: "image"},
		func(*vm.Config) error { return nil })
	rig.Must(t, err)
	rig.Equal(t, "the image", fmt.Sprintf("%+v", image.Config), fmt.Sprintf("%+v", v.Config.Portable()))
}

func setUnsetFields(config reflect.Value) {
	for _, field := range config.Fields() {
		if !field.IsZero() {
			continue
		}
		switch field.Kind() {
		case reflect.Bool:
			field.SetBool(true)
		case reflect.Int:
			field.SetInt(1)
		case reflect.String:
			field.SetString("set")
		}
	}
}
