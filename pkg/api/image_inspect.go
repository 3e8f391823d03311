package api

import "time"

// ImageInspect describes one local image.
const ImageInspect Operation[ImageInspectArgs, ImageInspectResult] = "image_inspect"

// ImageInspectArgs are the arguments of image_inspect.
type ImageInspectArgs struct {
	Image string `json:"image" desc:"The image's name or reference, from image_list." min:"1" max:"512" holds:"text"`
	ArchArg
}

// ImageInspectResult is the result of image_inspect.
type ImageInspectResult struct {
	Image
	ID         string   `json:"id,omitempty" desc:"It is the same under each of the image's names."`
	OtherNames []string `json:"other_names,omitempty" desc:"Its other names on this host."`
	Defaults
	Labels       map[string]string `json:"labels,omitempty" desc:"Its labels, by key."`
	ExposedPorts []string          `json:"exposed_ports,omitempty" desc:"The ports that it says it serves, such as 80/tcp."`
	Volumes      []string          `json:"volumes,omitempty" desc:"The guest paths in which it says it keeps data."`
	StopSignal   string            `json:"stop_signal,omitempty" desc:"The signal that asks its command to end."`
	Healthcheck  *Healthcheck      `json:"healthcheck,omitempty" desc:"Its test of whether its server works."`
	Shell        []string          `json:"shell,omitempty" desc:"What runs the one-line instructions of a Dockerfile."`
	OnBuild      []string          `json:"on_build,omitempty" desc:"Instructions for a build that starts from it."`
	Author       string            `json:"author,omitempty" desc:"Who it says made it."`
	Init         string            `json:"init,omitempty" desc:"The program that its VMs boot as PID 1."`
	Services     []string          `json:"services,omitempty" desc:"The services of its VMs, as NAME=COMMAND, or main for its own command."`
	Base         string            `json:"base,omitempty" desc:"The reference or file of the container image that it was built on."`
	BaseDigest   string            `json:"base_digest,omitempty" desc:"Digest of that image's manifest."`
	History      []ImageStep       `json:"history,omitempty" desc:"How it was made, oldest step first."`
}

// Healthcheck is an image's HEALTHCHECK. An absent number has Docker's default.
type Healthcheck struct {
	Test           []string `json:"test" desc:"NONE, CMD and a program's words, or CMD-SHELL and a line."`
	IntervalS      float64  `json:"interval_s,omitempty" desc:"Seconds between tests."`
	TimeoutS       float64  `json:"timeout_s,omitempty" desc:"Seconds that a test may take."`
	StartPeriodS   float64  `json:"start_period_s,omitempty" desc:"Seconds after a start in which failures do not count."`
	StartIntervalS float64  `json:"start_interval_s,omitempty" desc:"Seconds between tests in that period."`
	Retries        int      `json:"retries,omitempty" desc:"Failures in a row that mean it is unhealthy."`
}

// ImageStep is one step of an image's history.
type ImageStep struct {
	Instruction string    `json:"instruction" desc:"What was done."`
	Created     time.Time `json:"created,omitzero" desc:"When, if that is known."`
}
