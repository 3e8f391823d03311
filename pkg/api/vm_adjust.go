package api

// VMAdjust changes, on the caller's own VM, what it could have asked for when it made that VM.
const VMAdjust Operation[AdjustArgs, VMResult] = "vm_adjust"

// AdjustArgs are the arguments of vm_adjust. What is left out stays as it is.
type AdjustArgs struct {
	Name string `json:"name" desc:"The VM to change." pattern:"name"`
	LeaseArgs
	Net     string   `json:"net,omitempty" desc:"Its network mode." enum:"none,allowlist,public,open"`
	Allow   []string `json:"allow,omitzero" desc:"Its network rules, in place of the old ones." max:"1024" holds:"text"`
	Suspend bool     `json:"suspend,omitempty" desc:"Suspend it now."`
}

// LeaseArgs limit how long a VM runs at a stretch. Unlike a time to live, a lease begins again
// with each start, and its owner may renew it. It never lets a VM outlast its time to live.
type LeaseArgs struct {
	LeaseS   int      `json:"lease_s,omitempty" desc:"How long it may run: from each start, or from now if it runs." min:"1" max:"315360000"`
	LeaseEnd LeaseEnd `json:"lease_end,omitempty" desc:"What happens to it after lease_s. Default delete." enum:"delete,suspend,stop"`
}

// LeaseEnd is what happens to a VM whose lease has run out.
type LeaseEnd string

// The ends of a lease.
const (
	LeaseDeletes  LeaseEnd = "delete"
	LeaseSuspends LeaseEnd = "suspend"
	LeaseStops    LeaseEnd = "stop"
)
