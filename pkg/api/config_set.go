package api

// ConfigSet changes one of the host's settings.
const ConfigSet Operation[ConfigSetArgs, ConfigResult] = "config_set"

// ConfigSetArgs are the arguments of config_set.
type ConfigSetArgs struct {
	Key   string `json:"key" desc:"The setting to change, from config_get." min:"1" max:"200" holds:"text"`
	Value string `json:"value" desc:"Its new value, such as 4, 8G, 2h or true." max:"65536" holds:"data"`
}
