package agent

// stageCopyRoutes is empty, because a build always runs on Linux.
func stageCopyRoutes() []route { return nil }
