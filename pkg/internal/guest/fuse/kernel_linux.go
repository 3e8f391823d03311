package fuse

import (
	"bytes"
	"time"
	"unsafe"
)

// This file is the part of linux/fuse.h, version 7.37, that the mount uses.

const (
	protocolMajor = 7
	protocolMinor = 37
	rootID        = 1
)

type opcode uint32

const (
	opLookup      opcode = 1
	opForget      opcode = 2
	opGetattr     opcode = 3
	opSetattr     opcode = 4
	opReadlink    opcode = 5
	opSymlink     opcode = 6
	opMknod       opcode = 8
	opMkdir       opcode = 9
	opUnlink      opcode = 10
	opRmdir       opcode = 11
	opRename      opcode = 12
	opLink        opcode = 13
	opOpen        opcode = 14
	opRead        opcode = 15
	opWrite       opcode = 16
	opStatfs      opcode = 17
	opRelease     opcode = 18
	opFsync       opcode = 20
	opSetxattr    opcode = 21
	opGetxattr    opcode = 22
	opListxattr   opcode = 23
	opRemovexattr opcode = 24
	opInit        opcode = 26
	opOpendir     opcode = 27
	opFsyncdir    opcode = 30
	opGetlk       opcode = 31
	opSetlk       opcode = 32
	opSetlkw      opcode = 33
	opAccess      opcode = 34
	opCreate      opcode = 35
	opInterrupt   opcode = 36
	opIoctl       opcode = 39
	opBatchForget opcode = 42
	opFallocate   opcode = 43
	opReaddirplus opcode = 44
	opRename2     opcode = 45
	opLseek       opcode = 46
	opTmpfile     opcode = 51
)

// The flags of initIn and initOut.
const (
	initAsyncRead      = 1 << 0
	initPosixLocks     = 1 << 1
	initBigWrites      = 1 << 5
	initFlockLocks     = 1 << 10
	initAutoInvalData  = 1 << 12
	initReaddirplus    = 1 << 13
	initParallelDirops = 1 << 18
	initMaxPages       = 1 << 22
	initCacheSymlinks  = 1 << 23
	initNoOpendir      = 1 << 24
	initKillPrivileges = 1 << 28
)

// The bits of setattrIn.Valid.
const (
	setMode        = 1 << 0
	setUID         = 1 << 1
	setGID         = 1 << 2
	setSize        = 1 << 3
	setAccessed    = 1 << 4
	setModified    = 1 << 5
	setModifiedNow = 1 << 8
)

const (
	openDirectIO   = 1 << 0
	readIsDirect   = 1 << 1
	openKeepCache  = 1 << 1
	writeFromCache = 1 << 0
	lockIsFlock    = 1 << 0

	notifyInvalInode = 2
	notifyInvalEntry = 3
)

type inHeader struct {
	Length       uint32
	Opcode       opcode
	Unique, Node uint64
	caller
	_ uint32
}

// caller is the thread whose system call a request is part of.
type caller struct{ UID, GID, Thread uint32 }

type outHeader struct {
	Length uint32
	Error  int32
	Unique uint64
}

type initIn struct{ Major, Minor, MaxReadahead, Flags uint32 }

type initOut struct {
	Major, Minor, MaxReadahead, Flags  uint32
	MaxBackground, CongestionThreshold uint16
	MaxWrite, TimeGranularity          uint32
	MaxPages                           uint16
	_                                  [17]uint16
}

type attr struct {
	Inode, Size, Blocks                     uint64
	Accessed, Modified, Changed             int64
	AccessedNsec, ModifiedNsec, ChangedNsec uint32
	Mode, Links, UID, GID, _, BlockSize     uint32
	_                                       uint32
}

type entryOut struct {
	Node, _, EntrySeconds, AttrSeconds uint64
	_                                  [2]uint32
	Attr                               attr
}

type attrOut struct {
	AttrSeconds uint64
	_           [2]uint32
	Attr        attr
}

type setattrIn struct {
	Valid, _                      uint32
	Handle, Size, _               uint64
	Accessed, Modified, _         int64
	AccessedNsec, ModifiedNsec, _ uint32
	Mode, _, UID, GID             uint32
}

type (
	forgetOne struct{ Node, Lookups uint64 }
	mknodIn   struct{ Mode, _, _, _ uint32 }
	mkdirIn   struct{ Mode, _ uint32 }
	createIn  struct{ Flags, Mode, _, _ uint32 }
)

type rename2In struct {
	NewDir   uint64
	Flags, _ uint32
}

type fallocateIn struct {
	Handle         uint64
	Offset, Length int64
	Mode, _        uint32
}

type lseekIn struct {
	Handle    uint64
	Offset    int64
	Whence, _ uint32
}

// xattrIn is fuse_setxattr_in and fuse_getxattr_in, and also the reply that gives a size.
type xattrIn struct{ Size, Flags uint32 }

// fileLock covers the bytes from Start to End, both included.
type fileLock struct {
	Start, End int64
	Type, PID  uint32
}

type lockIn struct {
	Handle, Owner uint64
	Lock          fileLock
	Flags, _      uint32
}

type openOut struct {
	Handle   uint64
	Flags, _ uint32
}

// transferIn is fuse_read_in and fuse_write_in.
type transferIn struct {
	Handle       uint64
	Offset       int64
	Size, Flags  uint32
	_            uint64
	OpenFlags, _ uint32
}

type writeOut struct{ Size, _ uint32 }

type statfsOut struct {
	Blocks, FreeBlocks, AvailableBlocks, Files, FreeFiles uint64
	BlockSize, NameLength, FragmentSize                   uint32
	_                                                     [7]uint32
}

type direntPlus struct {
	Entry            entryOut
	Inode, Next      uint64
	NameLength, Type uint32
}

type invalInodeOut struct {
	Node           uint64
	Offset, Length int64
}

type invalEntryOut struct {
	Parent        uint64
	NameLength, _ uint32
}

// arguments is what is left of a request.
type arguments []byte

// decodeNext removes one of the kernel's structures from the front of args.
func decodeNext[T any](args *arguments) (value T) {
	n := copy(bytesOf(&value), *args)
	*args = (*args)[n:]
	return value
}

// name removes a NUL-terminated string from the front of args.
func (args *arguments) name() string {
	name, rest, _ := bytes.Cut(*args, []byte{0})
	*args = rest
	return string(name)
}

// bytesOf returns the memory of value, which is laid out as the kernel's structure is.
func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

func splitTime(nanos int64) (int64, uint32) {
	t := time.Unix(0, nanos)
	return t.Unix(), uint32(t.Nanosecond())
}
