// Package api is Mirage's contract with its callers: the name, the arguments and the result
// of each operation, and the errors. It holds only data, and imports only the standard library.
//
// Each operation has one file, named after it. The tags of a field say all that the
// command line, the MCP tool and the reference need to know about it:
//
//	json:"name"      its name; an argument is required unless it has omitempty or omitzero
//	desc:"…"         its description
//	enum:"a,b"       the allowed strings
//	min:"1" max:"9"  the bounds of a number, or of the length of a string or a list
//	default:"5"      the value of an argument that is absent
//	pattern:"…"      a regular expression; "name" stands for NamePattern
//	holds:"…"        what a free text in an argument is: see Content
//
// On a list, enum and pattern apply to the items. A pattern must begin with ^ and end
// with $, or llama.cpp refuses every request.
package api

// Operation is the name of an operation, which is also that of its MCP tool. Its type
// says what the operation takes and returns.
type Operation[Args, Result any] string

// Name returns the name as a plain string.
func (o Operation[Args, Result]) Name() string { return string(o) }

// Named is any Operation.
type Named interface{ Name() string }

// NamePattern is the rule for the names of VMs and snapshots. Such
// a name is safe as a file name and never looks like a flag.
const NamePattern = `^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`
