package fuse

import (
	"errors"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// kernel stands for Linux's side of FUSE. It speaks the real messages, and caches all that their
// time limits allow. Its methods are system calls, and several may run at once.
type kernel struct {
	device *os.File

	// mu guards the rest. Replies and notices take effect in the order in which they were sent.
	mu       sync.Mutex
	requests uint64
	waiting  map[uint64]func(arguments, error)
	inodes   map[uint64]*inode
	root     *inode
	// cwd is where paths begin. It is changed only while no call runs.
	cwd *inode
}

// inode is what the kernel has of a node.
type inode struct {
	id, lookups uint64
	attr        attr
	hasAttr     bool
	// content is that of a file or a link, and listing that of a folder. They are nil if unknown.
	content *string
	listing *[]string
	names   map[string]dentry
	// users counts the processes that keep the kernel from forgetting it.
	users int
}

// dentry is a cached name. Its inode is nil if it is missing.
type dentry struct {
	inode   *inode
	isValid bool
}

func (i *inode) kind() uint32 { return i.attr.Mode & unix.S_IFMT }

// pieceSize is how much is read at a time. A socket takes smaller messages than the real device.
const pieceSize = 32 << 10

// newKernel also returns the descriptor that the mount is to serve.
func newKernel(t tester) (*kernel, int) {
	const flags = unix.SOCK_SEQPACKET | unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	pair, err := unix.Socketpair(unix.AF_UNIX, flags, 0)
	must(t, err)
	must(t, unix.SetsockoptInt(pair[1], unix.SOL_SOCKET, unix.SO_SNDBUF, 4<<20))
	root := &inode{id: rootID, attr: attr{Mode: unix.S_IFDIR}, names: map[string]dentry{}, users: 1}
	k := &kernel{
		device:  os.NewFile(uintptr(pair[0]), "fuse"),
		waiting: map[uint64]func(arguments, error){},
		inodes:  map[uint64]*inode{rootID: root},
		root:    root,
		cwd:     root,
	}
	go k.receive()
	return k, pair[1]
}

// receive runs until the mount closes the device. The kernel then fails what still waits.
func (k *kernel) receive() {
	buffer := make([]byte, 2*pieceSize)
	for {
		n, err := k.device.Read(buffer)
		k.mu.Lock()
		if err != nil {
			for _, onReply := range k.waiting {
				onReply(nil, unix.ENOTCONN)
			}
			k.waiting = nil
			k.mu.Unlock()
			return
		}
		message := arguments(buffer[:n])
		header := decodeNext[outHeader](&message)
		if header.Unique == 0 {
			k.obey(header.Error, message)
		} else {
			k.waiting[header.Unique](message, errorOf(uint32(-header.Error)))
			delete(k.waiting, header.Unique)
		}
		k.mu.Unlock()
	}
}

func (k *kernel) obey(kind int32, notice arguments) {
	if kind == notifyInvalEntry {
		dir := k.inodes[decodeNext[invalEntryOut](&notice).Parent]
		if name := notice.name(); dir != nil && dir.names[name] != (dentry{}) {
			delete(dir.names, name)
			dir.noteNewNames()
		}
		return
	}
	about := decodeNext[invalInodeOut](&notice)
	if i := k.inodes[about.Node]; i != nil {
		i.hasAttr = false
		if about.Offset >= 0 {
			i.content = nil
			i.listing = nil
		}
	}
}

func (i *inode) noteNewNames() {
	i.hasAttr = false
	i.listing = nil
}

func encode[T any](value T) string { return string(bytesOf(&value)) }

func terminated(names ...string) string { return strings.Join(names, "\x00") + "\x00" }

func (k *kernel) send(op opcode, unique, id uint64, args string) error {
	header := inHeader{Opcode: op, Unique: unique, Node: id}
	header.Length = uint32(int(unsafe.Sizeof(header)) + len(args))
	_, err := k.device.WriteString(encode(header) + args)
	return err
}

// start sends a request, and returns its number and a channel for its result. apply, which may
// be nil, is called with the mutex if it succeeds.
func (k *kernel) start(op opcode, i *inode, args string, apply func(arguments)) (uint64, chan error) {
	result := make(chan error, 2)
	k.mu.Lock()
	k.requests++
	unique := k.requests
	if k.waiting != nil {
		k.waiting[unique] = func(reply arguments, err error) {
			if err == nil && apply != nil {
				apply(reply)
			}
			result <- err
		}
	}
	k.mu.Unlock()
	if k.send(op, unique, i.id, args) != nil {
		result <- unix.ENOTCONN
	}
	return unique, result
}

func (k *kernel) call(op opcode, i *inode, args string, apply func(arguments)) error {
	_, result := k.start(op, i, args, apply)
	return <-result
}

// settle returns once each side has dealt with all that the other has sent. A real notice has
// taken effect when its write returns.
func (k *kernel) settle() { _ = k.call(opIoctl, k.root, "", nil) }

// snapshot returns a copy of what the kernel has of i.
func (k *kernel) snapshot(i *inode) inode {
	k.mu.Lock()
	defer k.mu.Unlock()
	return *i
}

// setAttr is fuse_change_attributes.
func (i *inode) setAttr(a attr, seconds uint64) {
	old := i.attr
	if a.Size != old.Size || a.Modified != old.Modified || a.ModifiedNsec != old.ModifiedNsec {
		i.content = nil
	}
	i.attr = a
	i.hasAttr = seconds > 0
}

// enter caches a name, and returns its inode or nil.
func (k *kernel) enter(dir *inode, name string, out entryOut) *inode {
	i := k.inodes[out.Node]
	if i == nil && out.Node != 0 {
		i = &inode{id: out.Node, names: map[string]dentry{}}
		k.inodes[i.id] = i
	}
	if i != nil {
		i.lookups++
		i.setAttr(out.Attr, out.AttrSeconds)
		if i.kind() == unix.S_IFDIR {
			k.dropNamesOf(i) // A folder has one name.
		}
	}
	dir.names[name] = dentry{inode: i, isValid: out.EntrySeconds > 0}
	return i
}

func (k *kernel) dropNamesOf(i *inode) {
	for _, dir := range k.inodes {
		for name, d := range dir.names {
			if d.inode == i {
				delete(dir.names, name)
			}
		}
	}
}

// keep stops the kernel from forgetting an inode, as a process that uses it does.
func (k *kernel) keep(i *inode) {
	k.mu.Lock()
	defer k.mu.Unlock()
	i.users++
}

// forget drops an inode with all that is under it, as far as no process uses them.
func (k *kernel) forget(i *inode) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.evict(i)
}

func (k *kernel) evict(i *inode) (isGone bool) {
	isGone = i.users == 0
	for _, d := range i.names {
		if d.inode != nil && !k.evict(d.inode) {
			isGone = false
		}
	}
	if isGone && k.inodes[i.id] == i {
		k.dropNamesOf(i)
		delete(k.inodes, i.id)
		_ = k.send(opForget, 0, i.id, encode(i.lookups))
	}
	return isGone
}

func (k *kernel) lookup(dir *inode, name string) (*inode, error) {
	k.mu.Lock()
	d, kind := dir.names[name], dir.kind()
	k.mu.Unlock()
	if kind != unix.S_IFDIR {
		return nil, unix.ENOTDIR
	}
	if !d.isValid {
		err := k.call(opLookup, dir, terminated(name), func(reply arguments) {
			d.inode = k.enter(dir, name, decodeNext[entryOut](&reply))
		})
		if err != nil {
			return nil, err
		}
	}
	if d.inode == nil {
		return nil, unix.ENOENT
	}
	return d.inode, nil
}

// walk follows no links.
func (k *kernel) walk(path string) (i *inode, err error) {
	i = k.cwd
	for name := range strings.SplitSeq(path, "/") {
		if name != "" && err == nil {
			i, err = k.lookup(i, name)
		}
	}
	return i, err
}

// end returns the folder of a path, its last name, and what has that name or nil.
func (k *kernel) end(whole string) (dir *inode, name string, i *inode, err error) {
	parent, name := path.Split(whole)
	dir, err = k.walk(parent)
	if err != nil {
		return nil, "", nil, err
	}
	i, err = k.lookup(dir, name)
	if errors.Is(err, unix.ENOENT) {
		err = nil
	}
	return dir, name, i, err
}

func (k *kernel) stat(i *inode) (attr, error) {
	cached := k.snapshot(i)
	if cached.hasAttr {
		return cached.attr, nil
	}
	err := k.call(opGetattr, i, "", func(reply arguments) {
		out := decodeNext[attrOut](&reply)
		i.setAttr(out.Attr, out.AttrSeconds)
		cached.attr = out.Attr
	})
	return cached.attr, err
}

func (k *kernel) setattr(i *inode, in setattrIn) error {
	return k.call(opSetattr, i, encode(in), func(reply arguments) {
		out := decodeNext[attrOut](&reply)
		if out.Attr.Size != i.attr.Size {
			i.content = nil
		}
		i.attr = out.Attr
		i.hasAttr = out.AttrSeconds > 0
	})
}

// read returns all of a file or a link.
func (k *kernel) read(i *inode) (string, error) {
	a, err := k.stat(i)
	if err != nil {
		return "", err
	}
	if cached := k.snapshot(i).content; cached != nil {
		return *cached, nil
	}
	op := opRead
	if a.Mode&unix.S_IFMT == unix.S_IFLNK {
		op = opReadlink
	}
	var content []byte
	for isWhole := false; !isWhole && err == nil; {
		in := transferIn{Offset: int64(len(content)), Size: pieceSize}
		err = k.call(op, i, encode(in), func(piece arguments) {
			content = append(content, piece...)
			isWhole = len(piece) < pieceSize
			if isWhole && in.Offset == 0 {
				i.content = new(string(content))
			}
		})
	}
	return string(content), err
}

func (k *kernel) write(i *inode, in transferIn, data string) error {
	return k.call(opWrite, i, encode(in)+data, func(arguments) {
		i.hasAttr = false
		end := int(in.Offset) + len(data)
		i.attr.Size = max(i.attr.Size, uint64(end))
		if i.content != nil {
			content := make([]byte, max(len(*i.content), end))
			copy(content, *i.content)
			copy(content[in.Offset:], data)
			i.content = new(string(content))
		}
	})
}

func (k *kernel) append(i *inode, data string) error {
	a, err := k.stat(i)
	if err != nil {
		return err
	}
	return k.write(i, transferIn{Offset: int64(a.Size), OpenFlags: unix.O_APPEND}, data)
}

// list returns a folder's names, sorted.
func (k *kernel) list(dir *inode) (names []string, err error) {
	if cached := k.snapshot(dir).listing; cached != nil {
		return *cached, nil
	}
	// A notice drops the pages that have been read so far, and so spoils the whole.
	pages := &[]string{}
	k.mu.Lock()
	dir.listing = pages
	k.mu.Unlock()
	in := transferIn{Size: 4096}
	for isWhole := false; !isWhole && err == nil; {
		err = k.call(opReaddirplus, dir, encode(in), func(page arguments) {
			isWhole = len(page) == 0
			for len(page) > 0 {
				dirent := decodeNext[direntPlus](&page)
				name := string(page[:dirent.NameLength])
				page = page[(len(name)+7)&^7:]
				in.Offset = int64(dirent.Next)
				if dirent.Entry.Node != 0 {
					k.enter(dir, name, dirent.Entry)
				}
				if name != "." && name != ".." {
					names = append(names, name)
				}
			}
		})
	}
	slices.Sort(names)
	k.mu.Lock()
	defer k.mu.Unlock()
	*pages = names
	if err != nil {
		dir.listing = nil
	}
	return names, err
}

// makeName sends a request that makes a name. before and after surround the name.
func (k *kernel) makeName(op opcode, path, before, after string) (made *inode, err error) {
	dir, name, existing, err := k.end(path)
	if err != nil {
		return nil, err
	}
	if existing != nil {
		return nil, unix.EEXIST
	}
	err = k.call(op, dir, before+terminated(name)+after, func(reply arguments) {
		made = k.enter(dir, name, decodeNext[entryOut](&reply))
		dir.noteNewNames()
	})
	return made, err
}

func (k *kernel) create(path string, mode uint32) (*inode, error) {
	in := createIn{Flags: unix.O_CREAT | unix.O_EXCL | unix.O_RDWR, Mode: unix.S_IFREG | mode}
	return k.makeName(opCreate, path, encode(in), "")
}

func (k *kernel) mkdir(path string) error {
	_, err := k.makeName(opMkdir, path, encode(mkdirIn{Mode: 0o755}), "")
	return err
}

func (k *kernel) mknod(path string, kind uint32) (*inode, error) {
	return k.makeName(opMknod, path, encode(mknodIn{Mode: kind | 0o644}), "")
}

func (k *kernel) symlink(target, path string) error {
	_, err := k.makeName(opSymlink, path, "", terminated(target))
	return err
}

func (k *kernel) link(i *inode, path string) error {
	_, err := k.makeName(opLink, path, encode(i.id), "")
	return err
}

// remove is unlink or rmdir, whichever fits.
func (k *kernel) remove(path string) error {
	dir, name, i, err := k.end(path)
	if err != nil || i == nil {
		return errors.Join(err, unix.ENOENT)
	}
	op := opUnlink
	if k.isFolder(i) {
		op = opRmdir
	}
	return k.call(op, dir, terminated(name), func(arguments) {
		delete(dir.names, name)
		dir.noteNewNames()
		i.hasAttr = false
	})
}

func (k *kernel) isFolder(i *inode) bool {
	return k.snapshot(i).attr.Mode&unix.S_IFMT == unix.S_IFDIR
}

func (k *kernel) rename(from, to string, flags uint32) error {
	dir, name, moved, err := k.end(from)
	newDir, newName, other, newErr := k.end(to)
	isExchange := flags&unix.RENAME_EXCHANGE != 0
	switch {
	case err != nil || newErr != nil:
		return errors.Join(err, newErr)
	case moved == nil || isExchange && other == nil:
		return unix.ENOENT
	case moved == other:
		return nil
	case strings.HasPrefix(to, from+"/") || strings.HasPrefix(from, to+"/"):
		return unix.EINVAL
	case other != nil && !isExchange && k.isFolder(moved) != k.isFolder(other):
		return unix.ENOTDIR
	}
	args := encode(rename2In{NewDir: newDir.id, Flags: flags}) + terminated(name, newName)
	// The kernel holds both folders meanwhile, so notices about their names come afterwards.
	// Here they may come first, and then have dropped the name.
	return k.call(opRename2, dir, args, func(arguments) {
		source, target := dir.names[name], newDir.names[newName]
		_, wasSpared := newDir.names[newName]
		source.isValid = source.isValid && wasSpared
		newDir.names[newName] = source
		delete(dir.names, name)
		if isExchange {
			target.isValid = target.isValid && source.inode != nil
			dir.names[name] = target
		}
		for _, i := range []*inode{dir, newDir} {
			i.noteNewNames()
		}
		moved.hasAttr = false
		if other != nil {
			other.hasAttr = false
		}
	})
}

// wholeFile returns a request for a lock of fcntl on all of a file.
func wholeFile(owner uint64, kind uint32) lockIn {
	return lockIn{Owner: owner, Lock: fileLock{End: math.MaxInt64, Type: kind}}
}

func (k *kernel) setLock(i *inode, in lockIn) error { return k.call(opSetlk, i, encode(in), nil) }
