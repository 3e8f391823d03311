package vm

import (
	"path"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// MountSpec is one value of --mount or --volume, in its parts. It has a Host, a Volume, or
// neither, and is then a local folder.
type MountSpec struct {
	// Host is the path as it was written.
	Host     string
	Volume   string
	Guest    string
	ReadOnly bool
}

// ParseMount reads HOST:GUEST[:OPTIONS].
func ParseMount(text string) (MountSpec, error) {
	const hint = "Write HOST:GUEST or HOST:GUEST:ro with an absolute guest path, such as .:/work."
	spec, err := splitSpec(text)
	if err != nil {
		return MountSpec{}, err
	}
	if spec.Host == "" || !path.IsAbs(spec.Guest) {
		err := errdefs.New(api.CodeInvalidArgument, "%.200q is not a mount", text)
		if instead := insteadOfDockerMount(text); instead != "" {
			return MountSpec{}, err.WithHint("%s", instead)
		}
		return MountSpec{}, err.WithHint(hint)
	}
	return spec, nil
}

// ParseVolume reads NAME:GUEST[:OPTIONS], HOST:GUEST[:OPTIONS] or GUEST.
func ParseVolume(text string) (MountSpec, error) {
	if path.IsAbs(text) && !strings.Contains(text, ":") {
		return MountSpec{Guest: path.Clean(text)}, nil
	}
	spec, err := splitSpec(text)
	if err != nil {
		return MountSpec{}, err
	}
	source := spec.Host
	invalid := errdefs.New(api.CodeInvalidArgument, "%.200q is not a volume", text)
	switch {
	case source == "" || !path.IsAbs(spec.Guest):
		return MountSpec{}, invalid.WithHint("Write NAME:GUEST, ./HOST:GUEST or GUEST with an " +
			"absolute guest path, such as data:/data. The first two may end in :ro.")
	case isHostPath(source):
		return spec, nil
	case strings.HasPrefix(source, "$"):
		return MountSpec{}, invalid.WithHint(
			"No shell has expanded it. Write the path itself, or . for the working folder.")
	case CheckName(source) != nil:
		return MountSpec{}, invalid.WithHint("A volume's name has up to 63 letters, digits, dots, "+
			"dashes and underscores. If this is a host path, write it as %.200q.", "./"+text)
	}
	return MountSpec{Volume: source, Guest: spec.Guest, ReadOnly: spec.ReadOnly}, nil
}

// isHostPath tells a path from the name of a volume, as Docker does.
func isHostPath(source string) bool { return strings.IndexAny(source, "/.~") == 0 }

// splitSpec puts the source in Host. It cuts from the right, since a host path may have colons.
func splitSpec(text string) (MountSpec, error) {
	var spec MountSpec
	source, last := CutLastColon(text)
	if strings.Contains(source, ":/") && last != "" && !strings.Contains(last, "/") {
		var err error
		spec.ReadOnly, err = parseMountOptions(last)
		if err != nil {
			return MountSpec{}, err
		}
		source, last = CutLastColon(source)
	}
	spec.Host = source
	spec.Guest = path.Clean(last)
	return spec, nil
}

// CutLastColon is strings.Cut at the last colon.
func CutLastColon(text string) (before, after string) {
	if i := strings.LastIndexByte(text, ':'); i >= 0 {
		return text[:i], text[i+1:]
	}
	return text, ""
}

func parseMountOptions(options string) (readOnly bool, err error) {
	writable := false
	for option := range strings.SplitSeq(options, ",") {
		switch option {
		case "ro":
			readOnly = true
		case "rw":
			writable = true
		case "z", "Z", "cached", "delegated", "consistent", "private", "rprivate":
			// Docker's options for SELinux, caching and propagation ask for nothing more than
			// every mount gives.
		default:
			return false, errdefs.New(api.CodeInvalidArgument, "a mount has no option %.50q", option).
				WithHint("Leave it out, or write :ro to make the mount read-only.")
		}
	}
	if readOnly && writable {
		return false, errdefs.New(api.CodeInvalidArgument, "a mount cannot be both ro and rw").
			WithHint("Leave one of them out.")
	}
	return readOnly, nil
}

// insteadOfDockerMount says how to write Docker's type=bind,source=…,target=…. It returns ""
// for any other text.
func insteadOfDockerMount(text string) string {
	var kind, source, target, suffix string
	for field := range strings.SplitSeq(text, ",") {
		key, value, _ := strings.Cut(field, "=")
		switch key {
		case "type":
			kind = value
		case "source", "src":
			source = value
		case "target", "destination", "dst":
			target = value
		case "readonly", "ro":
			if value != "false" && value != "0" {
				suffix = ":ro"
			}
		}
	}
	switch {
	case target == "":
		return ""
	case source == "":
		return "For a folder on the guest's own disk, give " + target + " to --volume (volumes)."
	case kind == "bind":
		return "Write it as " + source + ":" + target + suffix + "."
	default:
		return "Give " + source + ":" + target + suffix + " to --volume (volumes)."
	}
}
