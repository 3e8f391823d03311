package wire

// CallCheckCopies does nothing. An agent that answers it knows the pieces of package archive,
// keeps the owner of a file that a copy replaces, and applies a filter as Git would.
const CallCheckCopies Call[None, None] = "file.check-copies"

// CallUnpackForeign is CallUnpack for a stream that another guest has made. It writes through
// no link below the target, and stops short of filling the disk.
const CallUnpackForeign Call[Unpack, Unpacked] = "file.unpack-foreign"
