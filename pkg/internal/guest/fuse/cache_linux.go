package fuse

import (
	"sync"
	"time"
)

// cachedNodes holds the nodes whose attributes the kernel may still trust, in two
// generations, of which the older is dropped whole.
type cachedNodes struct {
	mu           sync.Mutex
	young, older map[uint64]struct{}
	born         time.Time
}

func (c *cachedNodes) add(id uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.young == nil || time.Since(c.born) > cacheSeconds*time.Second {
		c.older = c.young
		c.young = map[uint64]struct{}{}
		c.born = time.Now()
	}
	c.young[id] = struct{}{}
}

// drain empties both generations and returns them, unless the kernel's cache has expired anyway.
func (c *cachedNodes) drain() []map[uint64]struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	generations := []map[uint64]struct{}{c.young, c.older}
	c.young = nil
	c.older = nil
	if time.Since(c.born) > 3*cacheSeconds*time.Second {
		return nil
	}
	return generations
}

// Refresh has the kernel drop the attributes that it has cached, so that what
// runs next sees all that the host has changed so far.
func (m *Mount) Refresh() {
	for _, generation := range m.cached.drain() {
		for id := range generation {
			m.invalidate(id)
		}
	}
}

func (m *Mount) invalidate(id uint64) {
	const attributesOnly = -1
	notice := struct {
		outHeader
		invalInodeOut
	}{
		// A notification has its kind where a reply has its error.
		outHeader:     outHeader{Error: notifyInvalInode},
		invalInodeOut: invalInodeOut{Node: id, Offset: attributesOnly},
	}
	notice.outHeader.Length = uint32(len(bytesOf(&notice)))
	_, _ = m.device.Write(bytesOf(&notice)) // It fails if the kernel has dropped the node.
}
