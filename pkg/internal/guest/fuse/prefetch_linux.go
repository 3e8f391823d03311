package fuse

import (
	"bytes"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// A program that reads one small file of a folder after another, such as grep or a compiler,
// would wait for the host each time. So from the second on, the files that follow in the
// folder are fetched along with it, and wait in the agent until the kernel asks.
const (
	prefetchAfter = 2
	prefetchFiles = 32
	prefetchSize  = 32 << 10
)

// prefetched has the content of small files. A file has no content yet while its request is in
// flight, and is removed by anything that may change it.
type prefetched map[*node]*prefetchedFile

type prefetchedFile struct {
	content []byte
	arrived bool
}

// take returns the reply to a read, if that can be given without the host.
func (p prefetched) take(n *node, in transferIn) (data []byte, found bool) {
	file := p[n]
	delete(p, n)
	if file == nil || !file.arrived || !n.current || in.Offset != 0 || int(in.Size) < len(file.content) {
		return nil, false
	}
	return file.content, true
}

// prefetchBeside posts the reads of the small files that follow n in its folder.
func (m *Mount) prefetchBeside(n *node) {
	if len(n.names) == 0 || m.host.link == nil || !m.host.link.synced {
		return
	}
	e := n.names[0]
	f := e.dir.folder
	f.firstReads++
	if f.firstReads < prefetchAfter {
		return
	}
	// What is left of earlier batches was not wanted.
	if len(m.prefetched) > 4*prefetchFiles {
		clear(m.prefetched)
	}
	following := f.after(e.position)
	for _, next := range following[:min(len(following), prefetchFiles)] {
		if other := next.node; other != nil && other.isWorthPrefetching() {
			m.prefetch(other)
		}
	}
}

func (n *node) isWorthPrefetching() bool {
	return n.isRegular() && n.current && !n.wasRead && n.attr.Size > 0 && n.attr.Size <= prefetchSize
}

func (m *Mount) prefetch(n *node) {
	// One byte more shows if it has grown.
	c, err := m.callAbout(n, remotefs.Request{Op: remotefs.Read, Size: uint32(n.attr.Size) + 1})
	if err != nil {
		return
	}
	c.only = m.host.link
	n.wasRead = true
	file := &prefetchedFile{}
	m.prefetched[n] = file
	m.post(c, func(reply remotefs.Reply, err error) {
		file.arrived = err == nil && uint64(len(reply.Data)) == n.attr.Size
		file.content = bytes.Clone(reply.Data)
	})
}
