package agent

// stageRoutes has none, because only a Linux guest can be a builder.
func (s *Server) stageRoutes() []route { return nil }
