package e2b

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
)

// details describe a sandbox.
type details struct {
	connection
	StartedAt           time.Time         `json:"startedAt"`
	EndAt               time.Time         `json:"endAt"`
	State               state             `json:"state"`
	CPUCount            int               `json:"cpuCount"`
	MemoryMB            int               `json:"memoryMB"`
	DiskSizeMB          int               `json:"diskSizeMB"`
	Metadata            map[string]string `json:"metadata,omitempty"`
	AllowInternetAccess *bool             `json:"allowInternetAccess,omitempty"`
	Network             network           `json:"network,omitzero"`
	Lifecycle           lifecycle         `json:"lifecycle"`
}

type lifecycle struct {
	OnTimeout  string `json:"onTimeout"`
	AutoResume bool   `json:"autoResume"`
}

func (c *controlCall) detailsOf(seen observed) details {
	described := details{
		connection:          c.connectionTo(seen.sandbox),
		StartedAt:           seen.Started,
		EndAt:               seen.EndAt,
		State:               seen.state(),
		CPUCount:            seen.vm.CPUs,
		MemoryMB:            seen.vm.MemoryMB,
		DiskSizeMB:          seen.vm.DiskMB,
		Metadata:            seen.Metadata,
		AllowInternetAccess: seen.Network.AllowInternetAccess,
		Network:             seen.Network,
		Lifecycle:           lifecycle{OnTimeout: "pause", AutoResume: seen.AutoResume},
	}
	described.Network.AllowInternetAccess = nil
	if seen.OnTimeout == api.LeaseDeletes {
		described.Lifecycle.OnTimeout = "kill"
	}
	return described
}

func (c *controlCall) describe(ctx context.Context) error {
	seen, err := c.observedSandbox(ctx)
	if err != nil {
		return err
	}
	envd.WriteJSON(c.w, http.StatusOK, c.detailsOf(seen))
	return nil
}

func (c *controlCall) list(ctx context.Context) error {
	query := c.r.URL.Query()
	wanted, err := parseFilter(query)
	if err != nil {
		return err
	}
	own, err := c.holdingsOf(ctx, c.client)
	if err != nil {
		return err
	}
	var matching []details
	for _, seen := range own.sandboxes {
		if wanted.matches(seen) {
			matching = append(matching, c.detailsOf(seen))
		}
	}
	return writePage(c, matching, func(d details) string { return position(d.StartedAt, d.SandboxID) })
}

// filter chooses among sandboxes. Its zero value matches all.
type filter struct {
	metadata     map[string]string
	states       []string
	template     string
	startedAfter time.Time
}

func parseFilter(query url.Values) (parsed filter, err error) {
	parsed.template = query.Get("template")
	for _, states := range query["state"] {
		parsed.states = append(parsed.states, strings.FieldsFunc(states, func(r rune) bool { return r == ',' })...)
	}
	if text := query.Get("startedAfter"); text != "" {
		parsed.startedAfter, err = time.Parse(time.RFC3339, text)
		if err != nil {
			return filter{}, errdefs.New(api.CodeInvalidArgument, "startedAfter is no time: %w", err)
		}
	}
	parsed.metadata, err = parseMetadata(query.Get("metadata"))
	if err != nil {
		return filter{}, errdefs.New(api.CodeInvalidArgument, "the filter of metadata is malformed: %w", err)
	}
	return parsed, nil
}

// parseMetadata reads a query string, whose keys and values the SDKs have encoded once more.
func parseMetadata(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	if err != nil {
		return nil, err
	}
	metadata := map[string]string{}
	for encoded := range pairs {
		key, err := url.PathUnescape(encoded)
		if err != nil {
			return nil, err
		}
		metadata[key], err = url.PathUnescape(pairs.Get(encoded))
		if err != nil {
			return nil, err
		}
	}
	return metadata, nil
}

func (f filter) matches(seen observed) bool {
	for key, wanted := range f.metadata {
		if value, found := seen.Metadata[key]; !found || value != wanted {
			return false
		}
	}
	if len(f.states) > 0 && !slices.Contains(f.states, string(seen.state())) {
		return false
	}
	if f.template != "" && f.template != seen.Template {
		return false
	}
	return !seen.Started.Before(f.startedAfter)
}

const defaultPageSize = 100

// position returns a text that sorts as the items do. It is the token of the next page too, so
// an item that goes between two requests makes no other be skipped.
func position(started time.Time, id string) string {
	return fmt.Sprintf("%020d-%.16s", started.UnixNano(), bearer.Hash(id))
}

// writePage answers with the page that the query asks for. The newest come first, unless order is asc.
func writePage[Item any](c *controlCall, items []Item, positionOf func(Item) string) error {
	query := c.r.URL.Query()
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultPageSize)))
	if err != nil || limit < 1 {
		return errdefs.New(api.CodeInvalidArgument, "limit must be a positive number")
	}
	direction := -1
	if query.Get("order") == "asc" {
		direction = 1
	}
	slices.SortFunc(items, func(a, b Item) int { return direction * cmp.Compare(positionOf(a), positionOf(b)) })
	if last := query.Get("nextToken"); last != "" {
		items = slices.DeleteFunc(items, func(item Item) bool { return direction*cmp.Compare(positionOf(item), last) <= 0 })
	}
	if len(items) > limit {
		items = items[:limit]
		c.w.Header().Set("X-Next-Token", positionOf(items[limit-1]))
	}
	envd.WriteJSON(c.w, http.StatusOK, append([]Item{}, items...))
	return nil
}
