package egress

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/internal/state/vmlog"
)

// Verdict is what a Gate decided.
type Verdict string

// The verdicts.
const (
	Allowed Verdict = "allowed"
	Refused Verdict = "refused"
	// Failed is for a client of a forward that could not be put through to the guest.
	Failed Verdict = "failed"
)

// Event is one line of a VM's network log. Host is a clean name, so no field
// holds text that a guest chose freely.
type Event struct {
	Time     time.Time `json:"time"`
	Verdict  Verdict   `json:"verdict"`
	Protocol Protocol  `json:"protocol"`
	Host     string    `json:"host,omitempty"`
	Address  string    `json:"address,omitempty"`
	// Forward is the one that failed, as a user writes it.
	Forward string `json:"forward,omitempty"`
	// Reason explains a refusal, and Allow is the rule that would lift it.
	Reason string `json:"reason,omitempty"`
	Allow  string `json:"allow,omitempty"`
	// Error says why a forward or an allowed connection failed, or the lookup of a local name.
	Error string `json:"error,omitempty"`
}

func flowEvent(flow Flow, names []string, verdict Verdict) Event {
	event := Event{Verdict: verdict, Protocol: flow.Protocol, Address: flow.To.String()}
	if claim, ok := CleanName(flow.Claim); ok {
		event.Host = claim
	} else if len(names) > 0 {
		event.Host = names[0]
	}
	return event
}

// LogTo returns a recorder that stamps each event and writes it as one line.
func LogTo(log io.Writer) func(Event) {
	return func(event Event) {
		event.Time = time.Now().UTC()
		_ = json.NewEncoder(log).Encode(event) // a full disk must not cut the guest off
	}
}

const maxRefusals = 5

// Refusals returns the last few distinct refusals since a moment, from the log at path. It
// leaves out those without a reason. After them come the last few failed lookups, which may
// have been for another VM. A log that cannot be read has none.
func Refusals(path string, since time.Time) []Event {
	var refusals, lookups []Event
	lines := bytes.Split(vmlog.Recent(path, since), []byte("\n"))
	for _, line := range slices.Backward(lines) {
		var event Event
		if json.Unmarshal(line, &event) != nil {
			continue
		}
		if event.Time.Before(since) || len(refusals) == maxRefusals {
			break
		}
		repeats := func(seen Event) bool { return seen.destination() == event.destination() }
		if event.Verdict == Refused && event.Reason != "" && !slices.ContainsFunc(refusals, repeats) {
			refusals = append(refusals, event)
		}
		if event.IsFailedLookup() && len(lookups) < maxRefusals && !slices.ContainsFunc(lookups, repeats) {
			lookups = append(lookups, event)
		}
	}
	slices.Reverse(refusals)
	return append(refusals, lookups...)
}

// IsFailedLookup reports whether the guest asked for a local name that the host cannot resolve.
func (e Event) IsFailedLookup() bool { return e.Protocol == DNS && e.Error != "" }

func (e Event) destination() string {
	if e.Host == "" {
		return e.Address
	}
	if colon := strings.LastIndexByte(e.Address, ':'); colon >= 0 {
		return e.Host + e.Address[colon:]
	}
	return e.Host
}

// Explain says what was refused and why, and returns the rules that would allow it.
func Explain(refusals []Event) (sentence string, rules []string) {
	var parts []string
	for _, event := range refusals {
		parts = append(parts, fmt.Sprintf("%s (%s)", event.destination(), event.Reason))
		if event.Allow != "" && !slices.Contains(rules, event.Allow) {
			rules = append(rules, event.Allow)
		}
	}
	return "The VM's network rules refused " + strings.Join(parts, ", ") + ".", rules
}
