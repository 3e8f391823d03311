package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

const (
	defaultTimeoutS = 300
	// baseTemplate is what the SDKs ask for when their caller names no template.
	baseTemplate = "base"
	// gatewayTemplate is what they ask for instead if the option mcp is set.
	gatewayTemplate = "mcp-gateway"
	maxForks        = 100
	// maxMetadataSize keeps a list of sandboxes, which has the metadata of each, small.
	maxMetadataSize = 64 << 10
)

type createRequest struct {
	TemplateID          string            `json:"templateID"`
	Timeout             *int              `json:"timeout"`
	Metadata            map[string]string `json:"metadata"`
	EnvVars             map[string]string `json:"envVars"`
	AllowInternetAccess *bool             `json:"allow_internet_access"`
	Network             network           `json:"network"`
	AutoPause           bool              `json:"autoPause"`
	AutoPauseMemory     *bool             `json:"autoPauseMemory"`
	AutoResume          autoResume        `json:"autoResume"`

	// These are only read to be refused.
	VolumeMounts []json.RawMessage `json:"volumeMounts"`
	IAM          *json.RawMessage  `json:"iam"`
	MCP          *json.RawMessage  `json:"mcp"`
}

type autoResume struct {
	Enabled bool `json:"enabled"`
}

// connection is what an SDK needs to use a sandbox.
type connection struct {
	SandboxID  string `json:"sandboxID"`
	TemplateID string `json:"templateID"`
	// ClientID has no use any more, but the Python SDK insists on it.
	ClientID     string `json:"clientID"`
	EnvdVersion  string `json:"envdVersion"`
	AccessToken  string `json:"envdAccessToken,omitempty"`
	TrafficToken string `json:"trafficAccessToken,omitempty"`
	Domain       string `json:"domain"`
}

func (c *controlCall) connectionTo(record sandbox) connection {
	return connection{
		SandboxID:    record.ID,
		TemplateID:   record.Template,
		ClientID:     "mirage",
		EnvdVersion:  envd.Version,
		AccessToken:  record.AccessToken,
		TrafficToken: record.TrafficToken,
		Domain:       portDomain(c.r.Host),
	}
}

// timeoutOf returns the seconds of a lease. The SDKs round a short timeout down to none.
func timeoutOf(seconds *int) (int, error) {
	switch {
	case seconds == nil:
		return defaultTimeoutS, nil
	case *seconds < 0:
		return 0, errdefs.New(api.CodeInvalidArgument, "the timeout is negative")
	default:
		return max(*seconds, 1), nil
	}
}

func (r createRequest) onTimeout() api.LeaseEnd {
	switch {
	case !r.AutoPause:
		return api.LeaseDeletes
	case isFalse(r.AutoPauseMemory):
		return api.LeaseStops
	default:
		return api.LeaseSuspends
	}
}

// isFalse reports whether a member that defaults to true is there and false.
func isFalse(member *bool) bool { return member != nil && !*member }

func (r createRequest) check() error {
	size := 0
	for key, value := range r.Metadata {
		size += len(key) + len(value)
	}
	for key := range r.EnvVars {
		if key == "" || strings.Contains(key, "=") {
			return errdefs.New(api.CodeInvalidArgument, "%.80q cannot be the name of a variable", key)
		}
	}
	switch {
	case size > maxMetadataSize:
		return errdefs.New(api.CodeInvalidArgument, "the metadata is longer than %d bytes", maxMetadataSize).
			WithHint("Keep large data in a file of the sandbox.")
	case len(r.VolumeMounts) > 0:
		return errNotCovered("volume mounts")
	case r.IAM != nil:
		return errNotCovered("workload identity")
	case r.MCP != nil && r.TemplateID == gatewayTemplate:
		// The SDK starts the gateway by a command, so it works in a template that has the program.
		return errNotCovered("the MCP gateway")
	}
	return nil
}

func (r createRequest) env() (variables []string) {
	for _, key := range slices.Sorted(maps.Keys(r.EnvVars)) {
		variables = append(variables, key+"="+r.EnvVars[key])
	}
	return variables
}

func (c *controlCall) create(ctx context.Context) error {
	request, err := decode[createRequest](c)
	if err != nil {
		return err
	}
	if err := request.check(); err != nil {
		return err
	}
	id := newID()
	if key := c.r.Header.Get("Idempotency-Key"); key != "" {
		id = repeatableID(apiKey(c.r), key)
	}
	// A repeat that overtook the first request would take that one's VM for its own failure.
	end, err := c.turns.take(ctx, id)
	if err != nil {
		return err
	}
	defer end()
	record, found, err := c.sandboxes.read(id)
	if err == nil && !found {
		record, err = c.createSandbox(ctx, id, request)
	}
	if err != nil {
		return err
	}
	envd.WriteJSON(c.w, http.StatusCreated, c.connectionTo(record))
	return nil
}

func (c *controlCall) createSandbox(ctx context.Context, id string, request createRequest) (sandbox, error) {
	timeout, err := timeoutOf(request.Timeout)
	if err != nil {
		return sandbox{}, err
	}
	record := sandbox{
		Format:     format,
		ID:         id,
		VM:         vmPrefix + id[:shownLength],
		Client:     c.client,
		Template:   cmp.Or(request.TemplateID, baseTemplate),
		Metadata:   request.Metadata,
		Network:    request.Network,
		OnTimeout:  request.onTimeout(),
		AutoResume: request.AutoResume.Enabled,
		TimeoutS:   timeout,
	}
	record.Network.AllowInternetAccess = request.AllowInternetAccess
	args := api.CreateArgs{Name: record.VM, Start: true, Warm: true, LeaseArgs: record.lease()}
	args.Env = request.env()
	// A sandbox that asks for nothing has the network of its source, or else the host's default.
	if record.Network.hasRules() {
		args.Net, args.Allow, err = record.Network.rules(c.defaultNetwork)
		if err != nil {
			return sandbox{}, err
		}
	}
	args.Image, err = c.sourceOf(ctx, record.Template)
	if err != nil {
		return sandbox{}, err
	}
	created, err := op.Await(ctx, c.engine, api.VMCreate, args)
	if err == nil {
		err = c.keep(ctx, &record, created.VMSummary)
	}
	if err != nil {
		return sandbox{}, c.discard(ctx, err, record.VM)
	}
	return record, nil
}

// keep completes the record of a sandbox that has just started, and writes it. It fails if the
// client has left, since nobody would then know of the sandbox.
func (c *controlCall) keep(ctx context.Context, record *sandbox, vm api.VMSummary) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	record.AccessToken = rand.Text()
	if isFalse(record.Network.AllowPublicTraffic) {
		record.TrafficToken = rand.Text()
	}
	// The SDKs keep times to the millisecond, and send this one back as a filter.
	record.Started = time.Now().UTC().Truncate(time.Millisecond)
	record.EndAt = endOfLease(record.TimeoutS, vm)
	return c.sandboxes.write(record.ID, *record)
}

// discard deletes what a failed request has made, and returns its cause. A VM that could not
// start stays otherwise.
func (c *controlCall) discard(ctx context.Context, cause error, names ...string) error {
	if errdefs.Is(cause, api.CodeAlreadyExists) {
		return cause // The VM is another request's.
	}
	ctx = context.WithoutCancel(ctx)
	for _, name := range names {
		// Most failures make nothing, and should leave no deletion in the audit trail.
		info, err := op.Await(ctx, c.engine, api.VMInfo, api.InfoArgs{Name: name})
		if err == nil {
			// Force amounts to a stop, which may be just what was refused.
			args := api.DeleteArgs{Name: name, Confirm: true, Force: info.State != api.StateSuspended}
			_, err = op.Await(ctx, c.engine, api.VMDelete, args)
		}
		if err != nil && !errdefs.Is(err, api.CodeNotFound) {
			zap.L().Warn("could not delete the VM of a failed sandbox", zap.String("vm", name), zap.Error(err))
		}
	}
	return cause
}

// sourceOf returns what the VM of a template is made from.
func (c *controlCall) sourceOf(ctx context.Context, template string) (string, error) {
	saved, found, err := c.snapshots.read(snapshotKey(c.client, template))
	switch {
	case err != nil:
		return "", err
	case found:
		return c.snapshotSource(ctx, template, saved.VM)
	case strings.HasPrefix(template, snapshotPrefix):
		return c.snapshotSource(ctx, template, strings.TrimSuffix(template, defaultTag))
	case template == baseTemplate:
		return c.baseSource(ctx)
	default:
		return template, nil
	}
}

// baseSource looks first, since the engine would pull a name that it lacks from a registry.
func (c *controlCall) baseSource(ctx context.Context) (string, error) {
	local, err := op.Await(ctx, c.engine, api.ImageList, api.ImageListArgs{Paging: api.Everything()})
	if err != nil {
		return "", err
	}
	isBase := func(image api.Image) bool { return image.Name == baseTemplate }
	if slices.ContainsFunc(local.Images, isBase) {
		return baseTemplate, nil
	}
	exists, err := c.hasVM(ctx, baseTemplate)
	if !exists {
		return images.Default, err
	}
	return baseTemplate, nil
}

type forkRequest struct {
	Count   *int `json:"count"`
	Timeout *int `json:"timeout"`
}

type forkResult struct {
	Sandbox connection `json:"sandbox"`
}

// fork makes all the copies from one moment of the source, or none.
func (c *controlCall) fork(ctx context.Context) error {
	request, err := decode[forkRequest](c)
	if err != nil {
		return err
	}
	count := 1
	if request.Count != nil {
		count = *request.Count
	}
	if count < 1 || count > maxForks {
		return errdefs.New(api.CodeInvalidArgument, "count must be from 1 to %d", maxForks)
	}
	source, err := c.observedSandbox(ctx)
	if err != nil {
		return err
	}
	model := source.sandbox
	model.TimeoutS, err = timeoutOf(request.Timeout)
	if err != nil {
		return err
	}
	stem := newID()[:shownLength]
	args := api.CloneArgs{Source: source.VM, Name: vmPrefix + stem, Count: count, Start: true, LeaseArgs: model.lease()}
	cloned, err := op.Await(ctx, c.engine, api.VMClone, args)
	if err != nil {
		return c.discard(ctx, err, args.Names()...)
	}
	var results []forkResult
	for _, vm := range cloned.VMs {
		record := model
		record.ID = stem + newID()[shownLength:]
		record.VM = vm.Name
		if err := c.keep(ctx, &record, vm); err != nil {
			return c.discard(ctx, err, args.Names()...)
		}
		results = append(results, forkResult{Sandbox: c.connectionTo(record)})
	}
	envd.WriteJSON(c.w, http.StatusCreated, results)
	return nil
}
