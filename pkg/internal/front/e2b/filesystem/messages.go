package filesystem

import (
	"io/fs"
	"path"
	"strconv"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
)

// This file has the messages of the service, in protobuf's JSON form.

type pathRequest struct {
	Path string `json:"path"`
}

type moveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

type entryReply struct {
	Entry entry `json:"entry"`
}

type listRequest struct {
	Path  string `json:"path"`
	Depth uint32 `json:"depth"`
}

type listReply struct {
	Entries []entry `json:"entries,omitempty"`
}

// watchRequest lacks allowNetworkMounts, since a mount can be watched with or without it.
type watchRequest struct {
	Path         string `json:"path"`
	Recursive    bool   `json:"recursive"`
	IncludeEntry bool   `json:"includeEntry"`
}

// watchReply has one of its fields.
type watchReply struct {
	Start      *envd.Empty `json:"start,omitempty"`
	Filesystem *event      `json:"filesystem,omitempty"`
	Keepalive  *envd.Empty `json:"keepalive,omitempty"`
}

type watcherID struct {
	WatcherID string `json:"watcherId"`
}

type eventsReply struct {
	Events []event `json:"events,omitempty"`
}

type entry struct {
	Name          string            `json:"name"`
	Type          fileType          `json:"type,omitempty"`
	Path          string            `json:"path"`
	Size          int64             `json:"size,string"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime,omitzero"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

// fileType is empty for a device, a pipe or a socket. The SDKs leave those out of a listing.
type fileType string

const (
	typeFile      fileType = "FILE_TYPE_FILE"
	typeDirectory fileType = "FILE_TYPE_DIRECTORY"
	typeSymlink   fileType = "FILE_TYPE_SYMLINK"
)

// entryOf gives a link the type, the mode and the whole path of what it leads to, as the SDKs
// expect. Only one that leads nowhere has the type of a link.
func entryOf(file api.FileDetails) entry {
	kind, typeBits := typeOf(file.Type)
	described := entry{
		Name:          path.Base(file.Path),
		Type:          kind,
		Path:          file.Path,
		Size:          file.Size,
		Mode:          uint32(permissionsOf(file.Mode)),
		Permissions:   (typeBits | permissionsOf(file.Mode)).String(),
		Owner:         file.UserName,
		Group:         file.GroupName,
		SymlinkTarget: file.Target,
		Metadata:      file.Metadata,
	}
	// A protobuf time has no other years.
	if modified := file.Modified.UTC(); modified.Year() >= 1 && modified.Year() <= 9999 {
		described.ModifiedTime = modified
	}
	if target := file.Resolved; target != nil {
		described.Type, _ = typeOf(target.Type)
		described.Mode = uint32(permissionsOf(target.Mode))
		described.SymlinkTarget = target.Path
	}
	return described
}

func typeOf(name string) (fileType, fs.FileMode) {
	switch name {
	case "file":
		return typeFile, 0
	case "folder":
		return typeDirectory, fs.ModeDir
	case "link":
		return typeSymlink, fs.ModeSymlink
	default:
		return "", fs.ModeIrregular
	}
}

func permissionsOf(octal string) fs.FileMode {
	bits, _ := strconv.ParseUint(octal, 8, 32) // The engine has written it.
	return fs.FileMode(bits).Perm()
}

// cost is about the length of the entry's JSON.
func (e entry) cost() int {
	cost := 180 + len(e.Name) + len(e.Path) + len(e.Owner) + len(e.Group) + len(e.SymlinkTarget)
	for key, value := range e.Metadata {
		cost += 6 + len(key) + len(value)
	}
	return cost
}

type event struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *entry `json:"entry,omitempty"`
}

func eventOf(change api.FileEvent) event {
	described := event{Name: change.Path, Type: eventTypeOf(change.Type)}
	if change.Details != nil {
		described.Entry = new(entryOf(*change.Details))
	}
	return described
}

func eventTypeOf(kind api.FileEventType) string {
	switch kind {
	case api.FileCreated:
		return "EVENT_TYPE_CREATE"
	case api.FileWritten:
		return "EVENT_TYPE_WRITE"
	case api.FileRemoved:
		return "EVENT_TYPE_REMOVE"
	case api.FileMovedAway:
		return "EVENT_TYPE_RENAME"
	case api.FileAttributesChanged:
		return "EVENT_TYPE_CHMOD"
	default:
		return "EVENT_TYPE_UNSPECIFIED"
	}
}

// cost is about the length of the event's JSON.
func (e event) cost() int {
	cost := 40 + len(e.Name)
	if e.Entry != nil {
		cost += e.Entry.cost()
	}
	return cost
}
