// Package workspace gives a guest a copy of a host folder, and carries changes between the two.
//
// The host keeps a merge base with the VM: what each path had when the two sides last agreed
// on it. A side's changes are its differences from that base.
//
//   - Fill copies the host's files in, and they become the base.
//   - GuestChanges finds the guest's changes, and fetches their content. That is a diff.
//   - Apply merges such changes into the host's folder, and Undo takes that back.
//   - Sync merges the host's changes into the guest's folder.
//
// Apply and Sync are one three-way merge in two directions (merge.go). Each then moves the base
// to the version that it has carried across, so the other side's own edits still count as changes.
//
// Nothing that the guest says is believed. The host hashes what it receives, and decides by
// itself what may be written (admit.go).
package workspace
