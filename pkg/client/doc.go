// Package client drives Mirage's VMs from Go, on this machine or on a server.
//
//	c, err := client.Open(ctx, client.FromEnv())
//	…
//	defer c.Close()
//	out, err := c.Command(ctx, api.RunArgs{Image: "python:3.13"}, "python", "-V").Output()
//
// There are four things to do with a [Client]:
//
//   - [Call] runs any operation of package [api], and waits for its result. [Stream] adds input and output.
//   - [Client.Command] and [VM.Command] run commands, in the manner of [os/exec].
//   - [VM.FS] reads a VM's files as an [io/fs.FS], and [VM.WriteFile] writes one.
//   - [Client.TempVM] starts a VM that cannot outlive this process. Package
//     [github.com/mirage/mirage/pkg/client/clienttest] gives one to a test.
//
// # Errors
//
// A command that exits with a failure status gives an [*ExitError]. Whatever else goes wrong in a
// call is an [*api.Error], whose Code says what kind of failure it is and whose Hint says what to do
// next. If a context has ended the call, that error also matches the context's own with [errors.Is].
//
// # What it needs
//
// The package has only the standard library and package api behind it, and needs no cgo. The
// VMs are run by an installed mirage program, or by a server that runs `mirage serve --http`.
package client
