package api

// SecretDelete removes a secret, also from the VMs that run with it.
const SecretDelete Operation[SecretArg, SecretDeleteResult] = "secret_delete"

// SecretDeleteResult is the result of secret_delete.
type SecretDeleteResult struct {
	Name string   `json:"name" desc:"The secret that was deleted."`
	VMs  []string `json:"vms" desc:"The VMs that are left with only its placeholder."`
}
