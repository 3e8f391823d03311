package identity

import (
	"context"
	"fmt"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// setBootID is a script that does what wire.CallSetBootID does. It is for a saved memory
// whose agent lacks that call.
const setBootID = `set -e
mkdir -p ` + wire.SpareProc + `
echo "$1" >` + wire.BootIDFile + `
chmod 444 ` + wire.BootIDFile + `
[ ` + wire.BootIDFile + ` -ef ` + wire.KernelBootID + ` ] && exit
mount -n -t proc proc ` + wire.SpareProc + `
mount -n -o bind ` + wire.BootIDFile + ` ` + wire.KernelBootID

// restartJournal has journald take up the new boot id and machine id. It reads them
// only once, while journalctl and systemctl status look for entries with the new ones.
const restartJournal = `[ -d /run/systemd/system ] || exit 0
systemctl try-restart systemd-journald.service`

// renewBootID gives a fork its own boot id, and has journald take it up. A guest that has
// booted from the disk has a new boot id already, but its machine id has changed.
func (c Copy) renewBootID(ctx context.Context) error {
	if c.Forked {
		if err := c.replaceBootID(ctx); err != nil {
			return fmt.Errorf("it has its source's boot_id: %w", err)
		}
	}
	if !c.OwnInit {
		return nil
	}
	if err := c.runScript(ctx, restartJournal); err != nil {
		return fmt.Errorf("journalctl may miss new entries, because journald did not restart: %w", err)
	}
	return nil
}

func (c Copy) replaceBootID(ctx context.Context) error {
	random, err := c.Secret(ctx, "boot id")
	if err != nil {
		return err
	}
	id := formatUUID(random)
	err = c.Guest.SetBootID(ctx, id)
	if errdefs.Is(err, api.CodeUnsupported) {
		return c.runScript(ctx, setBootID, id)
	}
	return err
}

// formatUUID returns a version 4 UUID, which is what the kernel makes.
func formatUUID(b []byte) string {
	b[6] = b[6]&0x0f | 0x40
	b[8] = b[8]&0x3f | 0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}
