// Package op defines an operation once and runs every call of it down one
// path: decode, validate, resolve, authorize, record, run. The MCP tool, the
// --json output and the reference page all derive from that one definition.
package op

import (
	"bytes"
	"context"
	"encoding/json"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Effect is the most that an operation can do to its target.
type Effect string

// The effects.
const (
	Read    Effect = "read"
	Change  Effect = "change"
	Destroy Effect = "destroy"
)

// Toolset is a group of tools that an MCP server offers together.
type Toolset string

// The toolsets. Operations of NoToolset are for people, and are never tools.
const (
	VM        Toolset = "vm"
	Jobs      Toolset = "jobs"
	Files     Toolset = "files"
	Desktop   Toolset = "desktop"
	Manage    Toolset = "manage"
	Images    Toolset = "images"
	NoToolset Toolset = ""
)

// Info is what an operation says about itself.
type Info struct {
	Name        string
	Title       string
	Description string
	Toolset     Toolset
	Effect      Effect
	// JudgedAs is the tool whose permissions an operation of NoToolset shares. Without
	// one, no profile allows it.
	JudgedAs string
	// Overwrites says that an operation of the effect Change can replace or end
	// something, and not only add. MCP clients are told that it is destructive.
	Overwrites bool
	// Idempotent says that repeating a call changes nothing more.
	Idempotent bool
	// OpenWorld says that a call may reach beyond this host and its VMs.
	OpenWorld bool
	// Unlisted are arguments that the tool accepts but does not advertise, since
	// every one costs a model context. They are there for the command line.
	Unlisted []string
	// NeverEmpty are optional arguments without which a call destroys more. For these, ""
	// is refused and not taken for absent, since it may come from a script's unset variable.
	NeverEmpty []string
	// EmptyClears says that [], 0 and false take away settings that exist. A call that has
	// those beside a placeholder is refused, since they may be placeholders too.
	EmptyClears bool
}

// Description is an operation as a face sees it.
type Description interface {
	Describe() Info
	InputSchema() *jsonschema.Schema
	OutputSchema() *jsonschema.Schema
	// MayReturnPicture reports whether the result embeds Attachment.
	MayReturnPicture() bool
}

// Operation is a Def with its input and output types erased. H is whatever the
// handlers act on.
type Operation[H any] interface {
	Description
	prepare(ctx context.Context, call *Call[H], args json.RawMessage) (prepared, error)
}

// Def defines an operation. In and Out are structs, and their tags give the
// schemas: see Schema.
type Def[H, In, Out any] struct {
	Info
	// Resolve makes the input's names and host paths canonical, in place, and
	// says what the call will touch. It changes nothing else. It may be nil.
	Resolve func(context.Context, *Call[H], *In) (Needs, error)
	// Run blocks until the work is done or the context ends.
	Run func(context.Context, *Call[H], In) (Out, error)
	// Conceal returns the input without a password that it may hold, for a request for
	// approval. It may be nil.
	Conceal func(In) In

	once  sync.Once
	input *jsonschema.Schema
}

// Describe returns the operation's Info.
func (d *Def[H, In, Out]) Describe() Info { return d.Info }

// InputSchema returns the schema of the arguments. Callers must not change it.
func (d *Def[H, In, Out]) InputSchema() *jsonschema.Schema {
	d.once.Do(func() { d.input = Schema[In]() })
	return d.input
}

// OutputSchema returns the schema of the result.
func (d *Def[H, In, Out]) OutputSchema() *jsonschema.Schema { return resultSchema[Out]() }

// MayReturnPicture reports whether a picture can come beside the result.
func (d *Def[H, In, Out]) MayReturnPicture() bool { return attachmentOf(new(Out)) != nil }

// Invoke calls the operation through caller. req supplies all but Op and Args.
func (d *Def[H, In, Out]) Invoke(ctx context.Context, caller Caller, req Request, in In) (out Out, err error) {
	req.Op = d.Name
	if req.Args, err = json.Marshal(in); err != nil {
		return out, err
	}
	if lostBytes(req.Args) {
		return out, errdefs.New(api.CodeInvalidArgument, "an argument is not UTF-8").
			WithHint("Rename the file, or name its folder. In a guest, `mirage exec` takes any bytes, as for mv or sed.")
	}
	result, err := caller.Call(ctx, req)
	if err != nil {
		return out, err
	}
	if attachment := attachmentOf(&out); attachment != nil {
		attachment.Picture = result.Picture
	}
	return out, json.Unmarshal(result.Value, &out)
}

// lostBytes reports whether json.Marshal has replaced bytes that were not UTF-8, after
// which a path would name another file. It writes an escape for each of those, and a
// real U+FFFD as it is.
func lostBytes(encoded []byte) bool {
	withoutBackslashes := bytes.ReplaceAll(encoded, []byte(`\\`), nil)
	return bytes.Contains(withoutBackslashes, []byte(`\ufffd`))
}

// Decode checks arguments and fills in their defaults.
func (d *Def[H, In, Out]) Decode(args json.RawMessage) (In, error) {
	var none In
	if err := refuseEmpty(d.NeverEmpty, args); err != nil {
		return none, err
	}
	if d.EmptyClears {
		if err := refuseDoubtfulClearing(d.InputSchema(), args); err != nil {
			return none, err
		}
	}
	return decode[In](d.InputSchema(), args)
}

// prepared is a call that has been decoded and resolved, but not yet allowed.
type prepared struct {
	args      json.RawMessage
	concealed json.RawMessage
	needs     Needs
	run       func(context.Context) (Result, error)
}

//nolint:unused // it is called through Operation
func (d *Def[H, In, Out]) prepare(ctx context.Context, call *Call[H], args json.RawMessage) (p prepared, err error) {
	in, err := d.Decode(args)
	if err != nil {
		return p, err
	}
	if d.Resolve != nil {
		if p.needs, err = d.Resolve(ctx, call, &in); err != nil {
			return p, err
		}
		p.needs.Targets = call.Pins.existing()
	}
	p.run = func(ctx context.Context) (Result, error) {
		out, err := d.Run(ctx, call, in)
		if err != nil {
			return Result{}, err
		}
		return NewResult(out)
	}
	if d.Conceal != nil {
		p.concealed, err = json.Marshal(d.Conceal(in))
		if err != nil {
			return p, err
		}
	}
	p.args, err = json.Marshal(in)
	return p, err
}
