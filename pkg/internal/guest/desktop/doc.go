// Package desktop is the agent's way into the session of the user who is logged
// in to a macOS guest. A daemon is outside of it, so each use is a new run of the
// agent's program under `launchctl asuser`.
package desktop
