package e2b

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
)

// holdings are the sandboxes and snapshots of one owner that still have a VM.
type holdings struct {
	sandboxes []observed
	snapshots []snapshot
}

// holdingsOf also forgets the owner's other records.
func (s *Server) holdingsOf(ctx context.Context, client op.Client) (holdings, error) {
	// A record is written after its VM is made. So they are read in that order, and a record
	// whose VM is then missing has lost it.
	sandboxes := s.sandboxes.all()
	snapshots := s.snapshots.all()
	listed, err := op.Await(ctx, op.As(s.caller, client), api.VMList, api.ListArgs{Paging: api.Everything()})
	if err != nil {
		return holdings{}, err
	}
	vms := map[string]api.VMSummary{}
	for _, vm := range listed.VMs {
		vms[vm.Name] = vm
	}

	var own holdings
	for _, record := range sandboxes {
		vm, exists := vms[record.VM]
		seen := observed{sandbox: record, vm: vm}
		switch {
		case record.Client.Owner() != client.Owner():
		case !exists:
			s.sandboxes.remove(record.ID)
		case !seen.hasEnded():
			own.sandboxes = append(own.sandboxes, seen)
		}
	}
	for _, record := range snapshots {
		_, exists := vms[record.VM]
		switch {
		case record.Client.Owner() != client.Owner():
		case !exists:
			s.forgetSnapshot(record)
		default:
			own.snapshots = append(own.snapshots, record)
		}
	}
	return own, nil
}

const tidyInterval = time.Hour

// KeepTidy forgets the sandboxes that have reached their timeout, until ctx ends. Without it,
// the records of an owner who never lists would pile up.
func (s *Server) KeepTidy(ctx context.Context) {
	defer panics.Log()
	for {
		s.tidy(ctx)
		select {
		case <-ctx.Done():
			return
		case <-time.After(tidyInterval):
		}
	}
}

func (s *Server) tidy(ctx context.Context) {
	owners := map[string]op.Client{}
	for _, record := range s.sandboxes.all() {
		if time.Now().After(record.EndAt) {
			owners[record.Client.Owner()] = record.Client
		}
	}
	for owner, client := range owners {
		if _, err := s.holdingsOf(ctx, client); err != nil {
			zap.L().Info("could not look for ended sandboxes", zap.String("caller", owner), zap.Error(err))
		}
	}
}
