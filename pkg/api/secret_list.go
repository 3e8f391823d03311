package api

import "time"

// SecretList describes the secrets, without their values.
const SecretList Operation[struct{}, SecretListResult] = "secret_list"

// SecretListResult is the result of secret_list.
type SecretListResult struct {
	Secrets []Secret `json:"secrets" desc:"The secrets, by name."`
}

// Secret describes a stored secret, without its value.
type Secret struct {
	Name    string    `json:"name" desc:"Name of the secret, and of the variable that holds its placeholder."`
	Hosts   []string  `json:"hosts" desc:"Hosts that receive the value."`
	Updated time.Time `json:"updated" desc:"When it was last set."`
	Form    string    `json:"placeholder,omitempty" desc:"The form of its placeholder, if one was chosen."`
}
