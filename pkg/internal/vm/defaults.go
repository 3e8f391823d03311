package vm

import (
	"maps"
	"path"
	"slices"
	"strings"
)

// The methods in this file change a configuration's defaults. A configuration shares its lists
// and maps with its copies, so they replace those and never write to them.

// Original has the defaults for commands that a VM had before any was first changed.
type Original struct {
	User string   `json:"user,omitempty"`
	Dir  string   `json:"dir,omitempty"`
	Env  []string `json:"env,omitempty"`
}

// original returns what the image gave.
func (c Config) original() Original {
	if c.Original != nil {
		return *c.Original
	}
	return Original{User: c.Process.User, Dir: c.Process.Dir, Env: c.Process.Env}
}

// SetUser changes the default user.
func (c *Config) SetUser(user string) {
	c.Original = new(c.original())
	c.Process.User = user
}

// SetDir changes the working folder. A relative one starts at the present one.
func (c *Config) SetDir(dir string) {
	c.Original = new(c.original())
	if !path.IsAbs(dir) {
		dir = path.Join("/", c.Process.Dir, dir)
	}
	c.Process.Dir = path.Clean(dir)
}

// ResetUser goes back to the image's user.
func (c *Config) ResetUser() { c.Process.User = c.original().User }

// ResetDir goes back to the image's working folder.
func (c *Config) ResetDir() { c.Process.Dir = c.original().Dir }

// ChangeEnv removes the variables that unset names, and then sets each KEY=VALUE. A variable that
// exists keeps its place.
func (c *Config) ChangeEnv(set, unset []string) {
	c.Original = new(c.original())
	isUnset := map[string]bool{}
	for _, key := range unset {
		isUnset[key] = true
	}
	var env []string
	places := map[string]int{}
	for i, variable := range slices.Concat(c.Process.Env, set) {
		key, _, _ := strings.Cut(variable, "=")
		if i < len(c.Process.Env) && isUnset[key] {
			continue
		}
		if place, exists := places[key]; exists {
			env[place] = variable
			continue
		}
		places[key] = len(env)
		env = append(env, variable)
	}
	c.Process.Env = env
}

// GivenEnv returns the variables that did not come with the image, or have another value there.
func (c Config) GivenEnv() []string {
	ofImage := map[string]bool{}
	for _, variable := range c.original().Env {
		ofImage[variable] = true
	}
	return slices.DeleteFunc(slices.Clone(c.Process.Env), func(variable string) bool { return ofImage[variable] })
}

// ChangeLabels removes the labels that unset names, and then sets some.
func (c *Config) ChangeLabels(set map[string]string, unset []string) {
	labels := map[string]string{}
	maps.Copy(labels, c.Labels)
	for _, key := range unset {
		delete(labels, key)
	}
	maps.Copy(labels, set)
	c.Labels = nil
	if len(labels) > 0 {
		c.Labels = labels
	}
}

// ChangeServices removes the services that unset names, and then adds or replaces some.
func (c *Config) ChangeServices(set []Service, unset []string) {
	var services []Service
	for _, service := range c.Services {
		if !slices.Contains(unset, service.Name) {
			services = append(services, service)
		}
	}
	for _, service := range set {
		place := slices.IndexFunc(services, func(s Service) bool { return s.Name == service.Name })
		if place >= 0 {
			services[place] = service
		} else {
			services = append(services, service)
		}
	}
	c.Services = services
}
