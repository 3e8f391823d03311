package api

// ConfigUnset gives a setting, or a table of them, its default again.
const ConfigUnset Operation[ConfigUnsetArgs, ConfigUnsetArgs] = "config_unset"

// ConfigUnsetArgs names the setting or table to remove.
type ConfigUnsetArgs struct {
	Key string `json:"key" holds:"text"`
}
