package api

// VMResume lets a paused or suspended VM carry on.
const VMResume Operation[ResumeArgs, VMResult] = "vm_resume"

// ResumeArgs are the arguments of vm_resume.
type ResumeArgs struct {
	Name string `json:"name" desc:"The paused or suspended VM." pattern:"name"`
}
