package wire

// CallCheckCopies does nothing. An agent that answers it knows the pieces of package archive,
// keeps the owner of a file that a copy replaces, and applies a filter as Git would.
const CallCheckCopies Call[None, None] = "file.check-copies"
