package wire

// CallPrepareServices comes before a session's first service. It ends the services that an
// earlier agent has left behind, since nobody can follow those any more.
const CallPrepareServices Call[None, Generation] = "prepare_services"

// Generation tells the host what has started afresh since it last asked. Both values are random.
type Generation struct {
	// Boot changes when the guest boots.
	Boot string
	// Agent changes when the agent starts, which forgets all commands.
	Agent string
}
