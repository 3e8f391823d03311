// Package mounts is the agent's table of what the host has asked it to mount: folders and files
// of the host, volumes, and local folders. Any of them may lie inside another.
//
// A path through a host folder blocks until the host serves that folder. So the host asks for
// outer mounts first, and the table touches a mount point only when it knows that every host
// folder on the way is served. Work that must wait for that is done by ArrangeMounts.
//
// When an outer mount comes or goes, those inside it are detached with their open files intact,
// and are then mounted again at their paths.
package mounts
