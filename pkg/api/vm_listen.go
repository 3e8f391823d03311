package api

// VMListen listens inside a guest for as long as its caller's streams last, and announces each
// connection on them. VMDial picks those up.
const VMListen Operation[ListenArgs, struct{}] = "vm_listen"

// ListenArgs are the arguments of vm_listen. With neither a port nor a socket, the guest
// chooses a port.
type ListenArgs struct {
	Name string `json:"name" desc:"The VM in which to listen." pattern:"name"`
	GuestAddress
}
