package sftpserver

import (
	"cmp"
	"strconv"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	// maxOwnerName is the most bytes of a name that is shown.
	maxOwnerName = 64
	// maxKnownOwners bounds the names of each kind that a session remembers.
	maxKnownOwners = 1024
)

// ownerNames returns the guest's names for ids, with "" where it has none that is fit to show.
func (h *handlers) ownerNames(uids, gids []uint32) (users, groups []string, err error) {
	reply, err := h.ask(wire.FileRequest{Op: wire.FileOwnerNames, UIDs: uids, GIDs: gids})
	for _, names := range [][]string{reply.Users, reply.Groups} {
		for i, name := range names {
			if len(name) > maxOwnerName || wire.Printable(name) != name {
				names[i] = ""
			}
		}
	}
	return reply.Users, reply.Groups, err
}

// LookupUserName is called for each line of a listing.
func (h *handlers) LookupUserName(id string) string {
	return rememberedName(h.users, id, func(ids []uint32) []string {
		users, _, _ := h.ownerNames(ids, nil)
		return users
	})
}

// LookupGroupName is called for each line of a listing.
func (h *handlers) LookupGroupName(id string) string {
	return rememberedName(h.groups, id, func(ids []uint32) []string {
		_, groups, _ := h.ownerNames(nil, ids)
		return groups
	})
}

// rememberedName asks the guest about each id once. An id without a name stands for itself.
func rememberedName(known map[string]string, id string, lookUp func([]uint32) []string) string {
	if name, isKnown := known[id]; isKnown {
		return name
	}
	number, err := strconv.ParseUint(id, 10, 32)
	if err != nil {
		return id
	}
	names := lookUp([]uint32{uint32(number)})
	if len(names) == 0 {
		return id
	}
	if len(known) >= maxKnownOwners {
		clear(known)
	}
	known[id] = cmp.Or(names[0], id)
	return known[id]
}
