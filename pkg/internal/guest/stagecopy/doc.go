// Package stagecopy is the guest's part of a Dockerfile's COPY, ADD and WORKDIR. It writes into a
// root, which is a folder that holds a stage's files, by the rules of BuildKit. The files come
// from the host as a stream, or from another root.
//
// A system call is slow in an emulated guest, so this package uses plain descriptors: an os.File
// costs several calls more. A small file from the host takes four.
package stagecopy
