package api

// SecretSet stores a secret. The value comes as the call's input, and never as an argument.
const SecretSet Operation[SecretSetArgs, Secret] = "secret_set"

// SecretSetArgs are the arguments of secret_set.
type SecretSetArgs struct {
	SecretArg
	Hosts       []string `json:"hosts,omitempty" desc:"The hosts that may receive the value." holds:"text"`
	Placeholder *string  `json:"placeholder,omitempty" desc:"The form of the placeholder. Empty: the default. Left out: as it is." holds:"text"`
}

// SecretArg names a secret.
type SecretArg struct {
	Name string `json:"secret" desc:"Name of the secret." holds:"text"`
}
