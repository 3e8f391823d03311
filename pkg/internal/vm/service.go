package vm

// ImageService is the name of the service that runs the image's own command.
const ImageService = "main"

// Service is a program that runs for as long as its VM does. It has the VM's defaults for commands.
type Service struct {
	Name string `json:"name"`
	// Command is a line for the shell. Without one, the service is the image's own command.
	Command string `json:"command,omitempty"`
}
