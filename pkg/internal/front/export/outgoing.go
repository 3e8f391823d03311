package export

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/byterange"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/sanitize"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// outgoing is a disk on its way to a file or a registry. It lies in a stage, and is a
// copy-on-write copy from the moment that anything is removed from it.
type outgoing struct {
	stage  *store.Stage
	bundle vm.Bundle
	// publish is set for a push, which leaves out more than an export does.
	publish bool
	// asFiles is set for a container image, which has no free space.
	asFiles bool
	// baseDisk, which is in the stage too, is set if only the changes from it are sent.
	baseDisk string

	// scrubbed says what the cleaning removed, kept and could not look into.
	scrubbed wire.Scrubbed
	// used is the part of the disk that is known to be in use.
	used    byterange.Set
	notices []string
}

func (o *outgoing) diskPath() string { return o.stage.Path(o.bundle.Files.Disk) }

// Sent describes an export or a push.
type Sent struct {
	oci.Packed
	// Removed is what was taken out of the copy that left.
	Removed []wire.PrivateFile
	Notices []string
}

func (o *outgoing) report(packed oci.Packed) Sent {
	notices := o.notices
	if o.bundle.Files.Unsynced {
		notices = append(notices, vm.UnsyncedBootNotice)
	}
	if o.scrubbed.MoreRemoved > 0 {
		notices = append(notices, fmt.Sprintf("%d more files were removed than are listed.", o.scrubbed.MoreRemoved))
	}
	return Sent{Packed: packed, Removed: o.scrubbed.Removed, Notices: notices}
}

// noteKeptCredentials names the credentials that an export holds. It keeps them because it is
// a backup of the VM.
func (o *outgoing) noteKeptCredentials() {
	credentials := []struct {
		kind sanitize.Kind
		name string
	}{
		{sanitize.HostKey, "SSH host keys"},
		{sanitize.CloudInit, "cloud-init data"},
		{sanitize.LoginPassword, "login password"},
	}
	var kept []string
	for _, credential := range credentials {
		isOfKind := func(file wire.PrivateFile) bool { return file.Kind == credential.kind }
		if slices.ContainsFunc(o.scrubbed.Kept, isOfKind) {
			kept = append(kept, credential.name)
		}
	}
	if len(kept) > 0 {
		o.notices = append(o.notices, "The file holds the guest's "+strings.Join(kept, " and ")+
			". To share a VM without them, commit it and push the image.")
	}
}
