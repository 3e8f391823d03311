package hypervisor

import (
	"reflect"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// CheckSettings refuses hardware that uses an optional setting which a driver does not know.
// known has the JSON names of the fields of vm.Hardware and vm.Extras that the driver handles.
// Every Probe calls it, so that no driver ignores a setting which was added for another.
func CheckSettings(hardware vm.Hardware, known []string) error {
	extras := hardware.Extras
	hardware.Extras = vm.Extras{}
	for _, name := range slices.Concat(optionalFieldsInUse(hardware), optionalFieldsInUse(extras)) {
		if !slices.Contains(known, name) {
			return errdefs.New(api.CodeUnsupported, "this host's hypervisor does not have the setting %s", name).
				WithHint("Leave it out, or turn it off with `mirage set` (vm_configure).")
		}
	}
	return nil
}

// optionalFieldsInUse names the fields that are set, of those that JSON would omit otherwise.
func optionalFieldsInUse[Struct any](settings Struct) []string {
	var names []string
	for field, value := range reflect.ValueOf(settings).Fields() {
		name, _, isOptional := strings.Cut(field.Tag.Get("json"), ",omit")
		if isOptional && !value.IsZero() {
			names = append(names, name)
		}
	}
	return names
}
