package kernel

import (
	"bytes"
	"crypto/sha256"
	"fmt"
)

// cpio is a run of entries in the "newc" format of
// Documentation/driver-api/early-userspace/buffer-format.rst. Runs can be joined.
type cpio struct{ bytes.Buffer }

// File types, as Linux numbers them.
const (
	modeChar = 0o020000
	modeDir  = 0o040000
	modeFile = 0o100000
)

// addAgent comes first in every initramfs, where ReplaceAgent looks for it.
func (c *cpio) addAgent(program []byte) { c.add("init", modeFile|0o755, program) }

// name returns a file name that is a hash of the content.
func (c *cpio) name() string { return fmt.Sprintf("%.12x.initrd", sha256.Sum256(c.Bytes())) }

func (c *cpio) add(name string, mode int, data []byte) { c.addNode(name, mode, 0, 0, data) }

func (c *cpio) addNode(name string, mode, major, minor int, data []byte) {
	fields := []int{
		0, // inode
		mode,
		0, 0, // owner and group
		1, // links
		0, // modification time
		len(data),
		0, 0, // the device that holds the file
		major, minor,
		len(name) + 1,
		0, // checksum
	}
	c.WriteString("070701")
	for _, field := range fields {
		fmt.Fprintf(c, "%08x", field)
	}
	c.WriteString(name + "\x00")
	c.pad()
	c.Write(data)
	c.pad()
}

func (c *cpio) pad() { c.Write(make([]byte, padding(int64(c.Len())))) }

// padding brings a length to a multiple of four.
func padding(length int64) int64 { return -length & 3 }
