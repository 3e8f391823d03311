//go:build (darwin && cgo) || vzstub

package native

import (
	"reflect"
	"runtime"
	"sync"

	"github.com/Code-Hex/vz/v3"
	"github.com/ebitengine/purego"
	"github.com/ebitengine/purego/objc"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

type libSystem struct {
	dispatchSync func(queue uintptr, block objc.Block)
	globalQueue  func(priority int, flags uint) uintptr
	sysctl       func(name string, value *byte, size *uintptr, newValue, newSize uintptr) int32
}

// system binds functions that every process on a Mac has loaded.
var system = sync.OnceValue(func() *libSystem {
	var lib libSystem
	purego.RegisterLibFunc(&lib.dispatchSync, purego.RTLD_DEFAULT, "dispatch_sync")
	purego.RegisterLibFunc(&lib.globalQueue, purego.RTLD_DEFAULT, "dispatch_get_global_queue")
	purego.RegisterLibFunc(&lib.sysctl, purego.RTLD_DEFAULT, "sysctlbyname")
	return &lib
})

// onQueue calls use with the VZVirtualMachine behind machine, on that machine's dispatch
// queue. The framework crashes if it is used anywhere else. vz keeps the object and the queue
// in private fields, whose names TestThePrivateFieldsOfVZ checks.
func onQueue(machine *vz.VirtualMachine, use func(objc.ID)) {
	fields := reflect.ValueOf(machine).Elem()
	object := objc.ID(fields.FieldByName("pointer").Elem().FieldByName("_ptr").Pointer())
	block := objc.NewBlock(func(objc.Block) { use(object) })
	defer block.Release()
	system().dispatchSync(fields.FieldByName("dispatchQueue").Pointer(), block)
	runtime.KeepAlive(machine)
}

// alloc returns an uninitialised object, after checking that its class has the
// selectors. An unknown one would raise an exception, which ends the process.
func alloc(className string, selectors ...string) (objc.ID, error) {
	class := objc.ID(objc.GetClass(className))
	if class == 0 {
		return 0, errdefs.New(api.CodeUnsupported, "this macOS has no %s", className)
	}
	for _, selector := range selectors {
		if !objc.Send[bool](class, sel("instancesRespondToSelector:"), sel(selector)) {
			return 0, errdefs.New(api.CodeUnsupported, "on this macOS, %s has no %s", className, selector)
		}
	}
	return class.Send(sel("alloc")), nil
}

func sel(name string) objc.SEL { return objc.RegisterName(name) }

func release(object objc.ID) { object.Send(sel("release")) }

// newString returns an NSString that the caller releases.
func newString(text string) objc.ID {
	return objc.ID(objc.GetClass("NSString")).Send(sel("alloc")).Send(sel("initWithUTF8String:"), text)
}

// goError copies an NSError into the type that vz's own calls return.
func goError(object objc.ID) error {
	if object == 0 {
		return nil
	}
	text := func(property string) string {
		return objc.Send[string](object.Send(sel(property)), sel("UTF8String"))
	}
	return &vz.NSError{
		Domain:               text("domain"),
		Code:                 objc.Send[int](object, sel("code")),
		LocalizedDescription: text("localizedDescription"),
	}
}
