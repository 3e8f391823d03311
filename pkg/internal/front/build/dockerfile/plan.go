// Package dockerfile turns a Dockerfile into a Plan: the steps that its target needs, with every
// variable expanded. It reads no other file and runs nothing. BuildKit's own packages do the
// parsing and the expansion, so a Dockerfile means here what it means to Docker.
package dockerfile

import (
	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Options are the caller's choices.
type Options struct {
	// BuildArgs have the form KEY=VALUE.
	BuildArgs []string
	// Target names a stage. Without one, the last is built.
	Target string
	// Arch is the architecture to build for, and HostArch the one that runs at full speed.
	Arch, HostArch api.Arch
}

// Plan is what a build has to do.
type Plan struct {
	// Stages are those that the target needs. Each follows all that it uses, so the target is last.
	Stages []*Stage
	// Warnings are whole sentences about what is probably a mistake.
	Warnings []string
}

// Stage is a FROM instruction and those that follow it.
type Stage struct {
	// Name is the one after AS, or else the stage's number.
	Name string
	Arch api.Arch
	// From is zero for FROM scratch.
	From Source
	// Steps begin with the FROM. The instructions that ONBUILD has left in the base come next.
	Steps []Step
}

// Source is a file system that a stage starts from or reads. At most one field is set.
// For a COPY or a bind mount from scratch, the plan has an empty stage of that name.
type Source struct {
	Stage *Stage
	Image Image
}

// IsZero reports whether the source is neither a stage nor an image.
func (s Source) IsZero() bool { return s == Source{} }

// Image is a name in a Dockerfile that no stage has.
type Image struct {
	Name string
	// Arch is empty unless the Dockerfile or the caller has asked for one.
	Arch api.Arch
}

// Step is one instruction. If it changes files, one of Run, Copy and Mkdir is set.
type Step struct {
	// Line is where the instruction begins. One that ONBUILD has left has the line of the FROM.
	Line int
	// Text is the instruction as it was written, on one line, without its here-documents.
	Text string

	Run   *Run
	Copy  *Copy
	Mkdir *Mkdir

	// Config is that of the image after this step. No other step shares its lists or its labels.
	Config vm.Config
}

// Run is a RUN instruction.
type Run struct {
	Argv []string
	// Env has the image's variables and the build arguments that are in scope, as KEY=VALUE.
	Env []string
	// ProxyEnv has the proxy arguments that need no ARG. They are no input of the step.
	ProxyEnv []string
	User     string
	Dir      string
	// Script is a here-document with a #! line. The step finds it at ScriptPath, which Argv names.
	Script string
	Mounts []Mount
	// NoNetwork is set by --network=none.
	NoNetwork bool
}

// ScriptPath is where a step finds its Script.
const ScriptPath = "/dev/pipes/script"

// MountType is the type of a RUN --mount.
type MountType string

// The types of mount.
const (
	BindMount   MountType = "bind"
	CacheMount  MountType = "cache"
	TmpfsMount  MountType = "tmpfs"
	SecretMount MountType = "secret"
)

// Mount is a RUN --mount, with all its defaults filled in.
type Mount struct {
	Type MountType
	// Target is clean and absolute. It is empty for a secret that is only a variable.
	Target   string
	ReadOnly bool
	// From is what a bind mount shows, which is the context if it is zero.
	// A cache starts as a copy of it, or empty.
	From Source
	// Path is the clean and absolute path in From.
	Path string
	// ID names a cache or a secret.
	ID string
	// UID, GID and Mode are those of a new cache or of a secret's file. Mode has the bits of chmod.
	UID, GID, Mode uint32
	// Size limits a tmpfs, in bytes, unless it is zero.
	Size int64
	// Variable, if set, also holds the secret.
	Variable string
	// Required says that the step fails without the secret.
	Required bool
}

// Copy is a COPY or an ADD instruction.
type Copy struct {
	// From is zero for the context.
	From Source
	// Paths are in From, as they were written. They may have wildcards.
	Paths []string
	// URLs are the sources of an ADD that have to be downloaded.
	URLs []string
	// Documents are the here-documents.
	Documents []Document
	// Dest is absolute. It ends in a slash if it was written as a folder.
	Dest string
	// Chown is USER or USER:GROUP, with the stage's names or with numbers.
	Chown string
	// Chmod is octal or symbolic.
	Chmod    string
	Excludes []string
	Parents  bool
	// UnpackPaths and UnpackURLs say that an archive among those sources is unpacked.
	UnpackPaths, UnpackURLs bool
	// Checksum is the digest that the one URL's content must have, such as sha256:….
	Checksum string
}

// Document is a file whose content stands in the Dockerfile.
type Document struct {
	Name    string
	Content string
}

// Mkdir is the part of a WORKDIR instruction that makes the folder.
type Mkdir struct {
	Path string
	// User owns the folders that are made.
	User string
}
