package api

// ConfigGet reads the host's settings.
const ConfigGet Operation[ConfigGetArgs, ConfigResult] = "config_get"

// ConfigGetArgs are the arguments of config_get.
type ConfigGetArgs struct {
	Key string `json:"key,omitempty" desc:"One setting such as sizes.linux.memory, or a table such as sizes. Default: all." max:"200" holds:"text"`
}

// ConfigResult is the result of config_get and config_set.
type ConfigResult struct {
	Settings []Setting `json:"settings" desc:"The settings, as they are now."`
}

// Setting is one of the host's settings.
type Setting struct {
	Key     string `json:"key" desc:"Dotted name of the setting."`
	Value   string `json:"value" desc:"The value in force."`
	Default string `json:"default" desc:"The value when config.toml names none."`
	Doc     string `json:"description" desc:"What the setting does."`
}
