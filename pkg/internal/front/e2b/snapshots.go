package e2b

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

const (
	maxSnapshotNameLength = 256
	snapshotPrefix        = vmPrefix + "snapshot-"
	defaultTag            = ":default"
)

// snapshotKey keeps each owner's names apart. In E2B a name without a tag has the tag default.
func snapshotKey(client op.Client, id string) string {
	return strconv.Quote(client.Owner()) + strings.TrimSuffix(id, defaultTag)
}

type snapshotRequest struct {
	Name   string `json:"name"`
	Memory *bool  `json:"memory"`
}

type snapshotInfo struct {
	SnapshotID string   `json:"snapshotID"`
	Names      []string `json:"names"`

	created time.Time
}

func (r snapshot) info() snapshotInfo {
	return snapshotInfo{SnapshotID: r.ID, Names: []string{r.ID}, created: r.Created}
}

// createSnapshot replaces an older snapshot of the same name, as E2B does.
func (c *controlCall) createSnapshot(ctx context.Context) error {
	request, err := decode[snapshotRequest](c)
	if err != nil {
		return err
	}
	if len(request.Name) > maxSnapshotNameLength {
		return errdefs.New(api.CodeInvalidArgument, "the name is longer than %d bytes", maxSnapshotNameLength)
	}
	source, err := c.observedSandbox(ctx)
	if err != nil {
		return err
	}
	name := snapshotPrefix + newID()[:shownLength]
	record := snapshot{
		Format:    format,
		ID:        cmp.Or(request.Name, name),
		VM:        name,
		Client:    c.client,
		SandboxID: source.ID,
		Created:   time.Now().UTC(),
	}
	key := snapshotKey(c.client, record.ID)
	// Of two that took one name at once, the VM of the first would stay with no record.
	end, err := c.turns.take(ctx, key)
	if err != nil {
		return err
	}
	defer end()
	older, replaces, err := c.snapshots.read(key)
	if err != nil {
		return err
	}
	err = c.copyForSnapshot(ctx, source.VM, name, request)
	if err == nil {
		err = c.snapshots.write(key, record)
	}
	if err != nil {
		return c.discard(ctx, err, name)
	}
	if replaces {
		if _, err := deleteVM(ctx, c.engine, older.VM); err != nil {
			return fmt.Errorf("the snapshot was made, but the VM %s of the older one stays: %w", older.VM, err)
		}
	}
	envd.WriteJSON(c.w, http.StatusCreated, record.info())
	return nil
}

func (c *controlCall) copyForSnapshot(ctx context.Context, source, name string, request snapshotRequest) error {
	if _, err := op.Await(ctx, c.engine, api.VMClone, api.CloneArgs{Source: source, Name: name}); err != nil {
		return err
	}
	if isFalse(request.Memory) {
		dropMemory := api.StopArgs{Name: name, Force: true}
		if _, err := op.Await(ctx, c.engine, api.VMStop, dropMemory); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (c *controlCall) listSnapshots(ctx context.Context) error {
	own, err := c.holdingsOf(ctx, c.client)
	if err != nil {
		return err
	}
	sandboxID := c.r.URL.Query().Get("sandboxID")
	name := c.r.URL.Query().Get("name")
	var matching []snapshotInfo
	for _, record := range own.snapshots {
		isOfSandbox := sandboxID == "" || sandboxID == record.SandboxID
		hasName := name == "" || snapshotKey(c.client, name) == snapshotKey(c.client, record.ID)
		if isOfSandbox && hasName {
			matching = append(matching, record.info())
		}
	}
	return writePage(c, matching, func(info snapshotInfo) string { return position(info.created, info.SnapshotID) })
}

// deleteSnapshot deletes no other template, such as an image.
func (c *controlCall) deleteSnapshot(ctx context.Context) error {
	id := c.r.PathValue("id")
	record, found, err := c.snapshots.read(snapshotKey(c.client, id))
	if err != nil {
		return err
	}
	if !found {
		return errNoSnapshot(id)
	}
	existed, err := deleteVM(ctx, c.engine, record.VM)
	if err != nil {
		return err
	}
	c.forgetSnapshot(record)
	if !existed {
		return errNoSnapshot(id)
	}
	return c.noContent()
}

// snapshotSource returns the VM of a snapshot if it still exists. The engine would look for the
// name of one that has gone in a registry.
func (c *controlCall) snapshotSource(ctx context.Context, id, vm string) (string, error) {
	exists, err := c.hasVM(ctx, vm)
	if err == nil && !exists {
		return "", errNoSnapshot(id)
	}
	return vm, err
}

func errNoSnapshot(id string) error {
	return errdefs.New(api.CodeNotFound, "you have no snapshot %.80q", id).
		WithHint("It may have been deleted, or have reached your profile's time to live.")
}

// forgetSnapshot spares a newer snapshot that has taken the name.
func (s *Server) forgetSnapshot(record snapshot) {
	key := snapshotKey(record.Client, record.ID)
	if stored, found, _ := s.snapshots.read(key); found && stored.VM == record.VM {
		s.snapshots.remove(key)
	}
}
