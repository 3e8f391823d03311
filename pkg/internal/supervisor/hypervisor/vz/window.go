//go:build (darwin && cgo) || vzstub

package vz

import (
	"os"
	"runtime"

	"github.com/Code-Hex/vz/v3"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// mainThread takes the work that AppKit allows only on a process's first thread.
var mainThread = make(chan func())

// Only a lock taken during init keeps main on that thread.
func init() { runtime.LockOSThread() }

// Main runs program, and reserves the calling thread for a window. Call it from main.main.
// A window may never give the thread back, so Main exits the process instead of returning.
func Main(program func() int) int {
	go func() { os.Exit(program()) }()
	for {
		work := <-mainThread
		work()
	}
}

// ShowWindow works once, since AppKit launches once in a process.
func (m *machine) ShowWindow(title string) (<-chan struct{}, error) {
	if err := m.requireDisplay(); err != nil {
		return nil, err
	}
	if m.windowShown.Swap(true) {
		return nil, errdefs.New(api.CodeAlreadyExists, "%s already has a window", m.plan.Name).
			WithHint("Look for it in the Dock.")
	}
	closed := make(chan struct{})
	mainThread <- func() {
		defer close(closed)
		width, height := float64(m.plan.Screen.Width), float64(m.plan.Screen.Height)
		// This fails only before macOS 12, where no machine starts.
		_ = m.vm.StartGraphicApplication(width, height, vz.WithWindowTitle(title))
	}
	return closed, nil
}
