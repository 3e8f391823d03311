package api

// DefaultsArgs give a VM its defaults for commands, its labels and its services. They add to what
// it has, and replace what has the same key or name.
type DefaultsArgs struct {
	Env      []string `json:"env,omitempty" desc:"KEY=VALUE for all its commands." pattern:"^[^=]+(=[^=]*)+$" max:"10000" holds:"env"`
	User     string   `json:"user,omitempty" desc:"Default user of commands and files." max:"256" holds:"text"`
	Cwd      string   `json:"cwd,omitempty" desc:"Default working folder." max:"4096" holds:"text"`
	Labels   []string `json:"labels,omitempty" desc:"KEY=VALUE, for vm_list to filter by." max:"256" holds:"text"`
	Services []string `json:"services,omitempty" desc:"NAME=COMMAND to keep running from each boot, or main for the image's own." max:"64" holds:"service"`
}

// UnsetArgs take away some of what DefaultsArgs or an image gave. What a VM lacks is no error.
type UnsetArgs struct {
	UnsetEnv      []string `json:"unset_env,omitempty" desc:"Variables to remove." max:"10000" holds:"env"`
	UnsetLabels   []string `json:"unset_labels,omitempty" desc:"Keys of the labels to remove." max:"256" holds:"text"`
	UnsetServices []string `json:"unset_services,omitempty" desc:"Services to stop and remove." max:"64" pattern:"name"`
	UnsetUser     bool     `json:"unset_user,omitempty" desc:"Go back to the image's user."`
	UnsetCwd      bool     `json:"unset_cwd,omitempty" desc:"Go back to the workspace, or to the image's working folder."`
}

// Defaults are what a VM's commands get unless they ask for something else.
type Defaults struct {
	User       string   `json:"user,omitempty" desc:"Default user of commands. Without one it is root."`
	Cwd        string   `json:"cwd,omitempty" desc:"Default working folder."`
	Env        []string `json:"env,omitempty" desc:"Its variables, as KEY=VALUE. An agent is not shown what looks like a credential."`
	Entrypoint []string `json:"entrypoint,omitempty" desc:"The image's ENTRYPOINT."`
	Cmd        []string `json:"cmd,omitempty" desc:"The image's CMD."`
}
