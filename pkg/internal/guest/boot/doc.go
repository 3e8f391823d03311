// Package boot is what an init system and udev would do for a Linux guest whose
// image has neither: mount the root, load modules, reap orphans, keep the agent
// running and power off cleanly.
//
// The agent is a child of PID 1 and not PID 1 itself. So it waits for its own
// commands as it would under any init, and its death is not a kernel panic.
package boot
