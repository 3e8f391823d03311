package vm

import (
	"slices"
	"strings"
)

// GuestWithin reports whether a clean guest path is parent or lies below it.
func GuestWithin(path, parent string) bool { return strings.HasPrefix(path+"/", parent+"/") }

// GuestBelow reports whether a clean guest path lies below parent.
func GuestBelow(path, parent string) bool { return strings.HasPrefix(path, parent+"/") }

// GuestPaths returns the places of the mounts, volumes and local folders. Each comes before
// those that lie in it.
func (c Config) GuestPaths() []string {
	paths := slices.Concat(c.ForeignPaths(), c.LocalDirs)
	slices.Sort(paths)
	return paths
}

// MountPoints returns those of GuestPaths at which something is mounted. A local folder that
// lies in no mount or volume is only a folder.
func (c Config) MountPoints() []string {
	foreign := c.ForeignPaths()
	return slices.DeleteFunc(c.GuestPaths(), func(path string) bool {
		return !slices.ContainsFunc(foreign, func(top string) bool { return GuestWithin(path, top) })
	})
}

// ForeignPaths returns the places that show something other than the guest's own disk.
func (c Config) ForeignPaths() (paths []string) {
	for _, mount := range c.Mounts {
		paths = append(paths, mount.Guest)
	}
	for _, volume := range c.Volumes {
		paths = append(paths, volume.Guest)
	}
	return paths
}

// Unmount drops the mounts, volumes and local folders at some guest paths.
func (c *Config) Unmount(paths []string) {
	c.Mounts = slices.DeleteFunc(slices.Clone(c.Mounts), func(mount Mount) bool {
		return slices.Contains(paths, mount.Guest)
	})
	c.Volumes = slices.DeleteFunc(slices.Clone(c.Volumes), func(volume Volume) bool {
		return slices.Contains(paths, volume.Guest)
	})
	c.LocalDirs = slices.DeleteFunc(slices.Clone(c.LocalDirs), func(dir string) bool {
		return slices.Contains(paths, dir)
	})
}
