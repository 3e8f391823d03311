package api

// HostPrune clears what crashes have left and what has outlived its retention.
const HostPrune Operation[PruneArgs, PruneResult] = "host_prune"

// PruneArgs are the arguments of host_prune.
type PruneArgs struct {
	All    bool `json:"all,omitempty" desc:"Drop warm templates, waiting spares and the memory cache too."`
	DryRun bool `json:"dry_run,omitempty" desc:"Only report what would be cleared."`
}

// PruneResult is the result of host_prune.
type PruneResult struct {
	Removed []Leftover `json:"removed" desc:"What was cleared."`
	Bytes   int64      `json:"bytes" desc:"About how much space that frees."`
	DryRun  bool       `json:"dry_run" desc:"Whether nothing was changed."`
}

// Leftover is something that a crash has left, or that has outlived its retention.
type Leftover struct {
	Kind string `json:"kind" desc:"What it is."`
	Path string `json:"path" desc:"Where it is."`
}
