// Package purego stands in for github.com/ebitengine/purego, with the few C
// functions of macOS that the Apple driver binds.
package purego

import (
	"reflect"
	"unsafe"

	"github.com/ebitengine/purego/objc"

	"github.com/mirage/mirage/tests/apple/standin/framework"
)

const RTLD_DEFAULT, RTLD_LAZY = 0, 1

var symbols []string

func Dlopen(string, int) (uintptr, error) { return 1, nil }

func Dlsym(_ uintptr, name string) (uintptr, error) {
	symbols = append(symbols, name)
	return uintptr(len(symbols) - 1), nil
}

func RegisterFunc(target any, address uintptr) { RegisterLibFunc(target, 0, symbols[address]) }

// RegisterLibFunc panics unless target has the function's very signature.
func RegisterLibFunc(target any, _ uintptr, name string) {
	functions := map[string]any{
		"dispatch_sync":             objc.DispatchSync,
		"dispatch_get_global_queue": func(int, uint) uintptr { return objc.GlobalQueue },
		"sysctlbyname":              sysctl,
		"SecKeychainGetStatus":      keychainStatus,
	}
	reflect.ValueOf(target).Elem().Set(reflect.ValueOf(functions[name]))
}

func sysctl(name string, value *byte, size *uintptr, _, _ uintptr) int32 {
	settings := framework.Current().Settings()
	text, known := map[string]string{
		"kern.osproductversion": settings.Release,
		"kern.osversion":        "build of " + settings.Release,
		"hw.machine":            settings.Arch,
	}[name]
	if !known {
		return -1
	}
	*size = uintptr(copy(unsafe.Slice(value, *size), text+"\x00"))
	return 0
}

func keychainStatus(_ uintptr, status *uint32) int32 {
	const unlocked, readable = 1, 2
	*status = readable
	if !framework.Current().Settings().KeychainLocked {
		*status |= unlocked
	}
	return 0
}
