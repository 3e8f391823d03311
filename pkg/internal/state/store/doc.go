// Package store keeps Mirage's state directory, the home, which is the only record of what
// exists. Every change commits with one rename, so a process can be killed at any point.
// layout.go names the home's files, and docs/architecture.md describes them.
//
// Its terms:
//
//   - A bundle (vm.Bundle) is a folder with a machine's files, and a record that names them.
//   - A VM is a bundle that can run, and so changes. It is kept, or it is a scratch VM, which
//     ends with the process that holds it.
//   - A Frozen bundle never changes: an image, a snapshot, a warm template or a kernel. Its
//     files can therefore be shared, by hard links. A BundleStore is a folder of them.
//   - A Stage is a private folder in which a bundle is put together before its rename.
//   - A claim is the lock of the one process that may use a VM's files. A supervisor holds it
//     for as long as the VM lives.
//   - A Turn is the lock of the one operation that may change a VM, over all its steps.
//   - The trash has deleted VMs (Trashed), and all else that can be recovered (Item).
//   - Garbage is what nothing needs any more. A sweep clears it.
package store
