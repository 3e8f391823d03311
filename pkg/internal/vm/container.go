package vm

import "time"

// Container holds the settings of a container image that are no defaults for commands. They have
// Docker's meanings, and go back into the image's configuration at a push.
type Container struct {
	// ExposedPorts are sorted, and have the form 80/tcp.
	ExposedPorts []string `json:"exposed_ports,omitempty"`
	// Volumes are sorted guest paths.
	Volumes []string `json:"volumes,omitempty"`
	// StopSignal is a name or a number, as the image gives it.
	StopSignal  string       `json:"stop_signal,omitempty"`
	Healthcheck *Healthcheck `json:"healthcheck,omitempty"`
	// Shell runs the instructions of a Dockerfile that are written as one line.
	Shell []string `json:"shell,omitempty"`
	// OnBuild has instructions for a build that starts from the image.
	OnBuild []string `json:"on_build,omitempty"`
	Author  string   `json:"author,omitempty"`
}

// Healthcheck is an image's test of whether its server works. A zero field has Docker's default.
type Healthcheck struct {
	// Test is NONE, CMD and a program's words, or CMD-SHELL and a line.
	Test          []string      `json:"test"`
	Interval      time.Duration `json:"interval,omitempty"`
	Timeout       time.Duration `json:"timeout,omitempty"`
	StartPeriod   time.Duration `json:"start_period,omitempty"`
	StartInterval time.Duration `json:"start_interval,omitempty"`
	Retries       int           `json:"retries,omitempty"`
}

// Build says how an image was made from a Dockerfile.
type Build struct {
	// Key stands for the image's files and configuration, so that a build can tell that it is up to date.
	Key string `json:"key,omitempty"`
	// Base is nil unless the image descends from a container image that was pulled or imported.
	Base *BuildBase `json:"base,omitempty"`
	// History has the instructions that led from there to the image, oldest first.
	History []string `json:"history,omitempty"`
}

// BuildBase is the container image whose layers a push sends unchanged.
type BuildBase struct {
	// Origin is the reference that it was pulled from, or the file that it was imported from.
	Origin string `json:"origin"`
	Pulled bool   `json:"pulled,omitempty"`
	// Digest is that of its manifest. An archive may have none.
	Digest string `json:"digest,omitempty"`
	// Disk is its disk, which the built image has in its folder.
	Disk string `json:"disk"`
	// Layering is nil if an older Mirage pulled or imported it.
	Layering *Layering `json:"layering,omitempty"`
}

// Layering says which layers were flattened into the disk of a container image, and how they were made.
type Layering struct {
	// Choice picks the image in a file that holds several.
	Choice  string         `json:"choice,omitempty"`
	Layers  []Layer        `json:"layers,omitempty"`
	History []HistoryEntry `json:"history,omitempty"`
}

// Layer is one layer of a container image. That of a docker-save archive has only a DiffID.
type Layer struct {
	MediaType string `json:"media_type,omitempty"`
	Digest    string `json:"digest,omitempty"`
	Size      int64  `json:"size,omitempty"`
	// DiffID is the digest of the uncompressed content.
	DiffID string `json:"diff_id"`
}

// HistoryEntry is one step in the making of a container image, as its configuration has it.
type HistoryEntry struct {
	Created   time.Time `json:"created,omitzero"`
	CreatedBy string    `json:"created_by,omitempty"`
	Author    string    `json:"author,omitempty"`
	Comment   string    `json:"comment,omitempty"`
	// EmptyLayer says that no layer belongs to the step.
	EmptyLayer bool `json:"empty_layer,omitempty"`
}
