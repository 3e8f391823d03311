package remotefs

import "encoding/binary"

// Every field on the wire has 64 bits. A Tag lies in the upper half of a field of which
// release 1 reads only the lower, and further fields follow only if it is not zero.

func appendRequest(b []byte, r Request) []byte {
	b = appendNumbers(b,
		pair(r.ID, uint32(r.Op)),
		pair(r.Tag, r.Flags),
		uint64(r.Mode),
		uint64(r.Size),
		r.Handle,
		uint64(r.Offset),
		uint64(r.Accessed),
		uint64(r.Modified),
	)
	if r.Tag != 0 {
		b = appendNumbers(b, r.Inode, bit(r.Nameless), uint64(r.Length), r.Locker)
		b = appendOwner(b, r.Owner)
	}
	return appendText(b, r.Path)
}

func (d *decoder) request() Request {
	id, op := d.pair()
	tag, flags := d.pair()
	r := Request{
		Op:       Op(op),
		ID:       id,
		Tag:      tag,
		Flags:    flags,
		Mode:     uint32(d.number()),
		Size:     uint32(d.number()),
		Handle:   d.number(),
		Offset:   int64(d.number()),
		Accessed: int64(d.number()),
		Modified: int64(d.number()),
	}
	if tag != 0 {
		r.Inode = d.number()
		r.Nameless = d.number() != 0
		r.Length = int64(d.number())
		r.Locker = d.number()
		r.Owner = d.owner()
	}
	r.Path = d.text()
	r.Data = d.rest
	return r
}

func appendReply(b []byte, r Reply) []byte {
	b = appendNumbers(b, pair(r.Tag, r.Errno), bit(r.More), r.Handle)
	b = appendAttr(b, r.Attr, r.Tag != 0)
	if r.Tag != 0 {
		b = appendNumbers(b, uint64(r.Flags), uint64(r.Offset), uint64(r.Length))
	}
	return b
}

func (d *decoder) reply() Reply {
	tag, errno := d.pair()
	r := Reply{
		Errno:  errno,
		Tag:    tag,
		More:   d.number() != 0,
		Handle: d.number(),
		Attr:   d.attr(tag != 0),
	}
	if tag != 0 {
		r.Flags = uint32(d.number())
		r.Offset = int64(d.number())
		r.Length = int64(d.number())
	}
	r.Data = d.rest
	return r
}

// AddEntry adds an entry to a reply to List or ListNames. The reply must have its Tag.
func (r *Reply) AddEntry(entry Entry) {
	r.Data = appendAttr(appendText(r.Data, entry.Name), entry.Attr, r.Tag != 0)
}

// Entries reads a reply to List or ListNames.
func (r Reply) Entries() ([]Entry, error) {
	var entries []Entry
	d := decoder{rest: r.Data}
	for len(d.rest) > 0 {
		entries = append(entries, Entry{Name: d.text(), Attr: d.attr(r.Tag != 0)})
	}
	return entries, d.err
}

// AddChange adds a change to a reply.
func (r *Reply) AddChange(change Change) {
	r.Data = appendAttr(appendText(r.Data, change.Path), change.Attr, true)
	r.Data = appendNumbers(r.Data, uint64(change.Events))
}

// Changes reads a reply to AwaitChanges, CheckFolder or CheckAll.
func (r Reply) Changes() ([]Change, error) {
	var changes []Change
	d := decoder{rest: r.Data}
	for len(d.rest) > 0 {
		changes = append(changes, Change{Path: d.text(), Attr: d.attr(true), Events: Events(d.number())})
	}
	return changes, d.err
}

// IsFull reports whether a reply may lack the room for another entry or change.
func (r Reply) IsFull() bool { return len(r.Data) > MaxData-2*MaxPath }

// Encode returns the Data of a reply to Usage.
func (c Capacity) Encode() []byte {
	return appendNumbers(nil, c.Bytes, c.FreeBytes, c.Files, c.FreeFiles)
}

// Capacity reads the reply to Usage.
func (r Reply) Capacity() (Capacity, error) {
	d := decoder{rest: r.Data}
	capacity := Capacity{
		Bytes:     d.number(),
		FreeBytes: d.number(),
		Files:     d.number(),
		FreeFiles: d.number(),
	}
	return capacity, d.err
}

func appendAttr(b []byte, a Attr, tagged bool) []byte {
	b = appendNumbers(b,
		a.Inode,
		a.Size,
		a.Blocks,
		uint64(a.Accessed),
		uint64(a.Modified),
		uint64(a.Changed),
		uint64(a.Mode),
		uint64(a.Links),
	)
	if !tagged {
		return b
	}
	return appendNumbers(appendOwner(b, a.Owner), bit(a.Tracked))
}

func (d *decoder) attr(tagged bool) Attr {
	a := Attr{
		Inode:    d.number(),
		Size:     d.number(),
		Blocks:   d.number(),
		Accessed: int64(d.number()),
		Modified: int64(d.number()),
		Changed:  int64(d.number()),
		Mode:     uint32(d.number()),
		Links:    uint32(d.number()),
	}
	if tagged {
		a.Owner = d.owner()
		a.Tracked = d.number() != 0
	}
	return a
}

func appendOwner(b []byte, o Owner) []byte {
	return appendNumbers(b, pair(o.UID, o.GID), bit(o.IsSet))
}

func (d *decoder) owner() Owner {
	uid, gid := d.pair()
	return Owner{UID: uid, GID: gid, IsSet: d.number() != 0}
}

func pair(upper, lower uint32) uint64 { return uint64(upper)<<32 | uint64(lower) }

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

func appendNumbers(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, n)
	}
	return b
}

func appendText(b []byte, text string) []byte {
	b = appendNumbers(b, uint64(len(text)))
	return append(b, text...)
}

// decoder reads fields off a message. After a fault it yields zeros. Go makes the calls in a
// struct literal from top to bottom, so the order of the keys there is the order on the wire.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) number() uint64 {
	if len(d.rest) < 8 {
		d.fail()
		return 0
	}
	n := binary.LittleEndian.Uint64(d.rest)
	d.rest = d.rest[8:]
	return n
}

func (d *decoder) pair() (upper, lower uint32) {
	n := d.number()
	return uint32(n >> 32), uint32(n)
}

func (d *decoder) text() string {
	n := d.number()
	if n > uint64(len(d.rest)) {
		d.fail()
		return ""
	}
	text := string(d.rest[:n])
	d.rest = d.rest[n:]
	return text
}

func (d *decoder) fail() {
	d.rest = nil
	d.err = ErrMalformed
}
