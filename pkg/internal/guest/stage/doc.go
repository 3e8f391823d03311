// Package stage is the guest's part of a build. A builder VM has the stage that is being built on
// a disk of its own, and runs each step in a container on that disk.
//
// So nothing of the builder gets into an image: not its host name, its resolver, the certificates
// that it trusts, or a process that a step leaves behind. The container keeps a step apart from
// the builder's own files, and is no security boundary. The VM is.
package stage
