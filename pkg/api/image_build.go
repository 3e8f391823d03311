package api

// ImageBuild makes a local image of a Dockerfile.
const ImageBuild Operation[ImageBuildArgs, ImageBuildResult] = "image_build"

// MaxDockerfileSize is the most bytes that a Dockerfile may have.
const MaxDockerfileSize = 1 << 20

// ImageBuildArgs are the arguments of image_build.
type ImageBuildArgs struct {
	Image          string   `json:"image" desc:"NAME[:TAG] for the image. It replaces one that was built before." min:"1" max:"255" holds:"text"`
	OtherNames     []string `json:"other_names,omitempty" desc:"Further names for it." max:"32" holds:"text"`
	Replace        bool     `json:"replace,omitempty" desc:"Also replace an image that was committed or imported."`
	Context        string   `json:"context,omitempty" desc:"Host folder that COPY reads. Default: the project, or none with dockerfile_text." max:"4096" holds:"host_path"`
	Dockerfile     string   `json:"dockerfile,omitempty" desc:"Its host path. Default: Dockerfile in the context." max:"4096" holds:"host_path"`
	DockerfileText string   `json:"dockerfile_text,omitempty" desc:"Its content, in place of a file." max:"1048576" holds:"data"`
	BuildArgs      []string `json:"build_args,omitempty" desc:"KEY=VALUE for ARG." max:"1024" holds:"env"`
	Target         string   `json:"target,omitempty" desc:"Stage to build. Default: the last." max:"255" holds:"text"`
	NoCache        bool     `json:"no_cache,omitempty" desc:"Repeat every step."`
	MachineArgs
	ArchArg
}

// ImageBuildResult is the result of image_build.
type ImageBuildResult struct {
	Image   string      `json:"image" desc:"The image's name, for vm_run and vm_create."`
	Steps   []BuildStep `json:"steps" desc:"The instructions that the target needs, in the order in which they were taken."`
	Notices []string    `json:"notices,omitempty" desc:"What may be a mistake, or was left out."`
}

// BuildStep is one instruction of a build.
type BuildStep struct {
	Instruction string `json:"instruction" desc:"As the Dockerfile has it, on one line."`
	Cached      bool   `json:"cached" desc:"Whether an earlier build had taken it already."`
	Line        int    `json:"line" desc:"Where it begins."`
	Stage       string `json:"stage" desc:"The name or the number of its stage."`
}
