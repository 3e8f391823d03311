package download

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/progress"
)

func replyOf(code int, retryAfter, date string) *http.Response {
	header := http.Header{"Retry-After": {retryAfter}, "Date": {date}}
	return &http.Response{StatusCode: code, Header: header, Body: http.NoBody}
}

// The clock of these tests is synctest's, which jumps.
func TestABusyServerGetsTheWaitThatItAsksFor(t *testing.T) {
	const noon, later = "Tue, 01 Jun 2021 12:00:00 GMT", "Tue, 01 Jun 2021 12:01:30 GMT"
	for name, c := range map[string]struct {
		code             int
		retryAfter, date string
		// times is how often the server says so.
		times   int
		waited  time.Duration
		givesUp bool
	}{
		"seconds":              {code: 429, retryAfter: "30", times: 4, waited: 2 * time.Minute},
		"a date":               {code: 503, retryAfter: later, date: noon, times: 1, waited: 90 * time.Second},
		"a date that has been": {code: 503, retryAfter: noon, date: later, times: 1, waited: firstBusyWait},
		"too long at once":     {code: 429, retryAfter: "3600", times: 1, givesUp: true},
		"too long in all":      {code: 429, retryAfter: "120", times: 3, waited: 4 * time.Minute, givesUp: true},
		"at once, for ever":    {code: 429, retryAfter: "0", times: 12, waited: 2047 * firstBusyWait, givesUp: true},
		"not a time":           {code: 429, retryAfter: "-5", times: 1},
		"not busy":             {code: 404, retryAfter: "30", times: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				begun, sent := time.Now(), 0
				reply, err := WaitWhileBusy(t.Context(), "files.test", func() (*http.Response, error) {
					sent++
					if sent > c.times {
						return replyOf(http.StatusOK, "", ""), nil
					}
					return replyOf(c.code, c.retryAfter, c.date), nil
				})
				if err == nil {
					_ = reply.Body.Close()
				}
				if waited := time.Since(begun); waited != c.waited || errors.Is(err, ErrBusy) != c.givesUp {
					t.Errorf("waited %s, want %s; got %v", waited, c.waited, err)
				}
			})
		})
	}
}

func busy(retryAfter string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", retryAfter)
		w.WriteHeader(http.StatusTooManyRequests)
	}
}

func TestWaitsDoNotCountAsTries(t *testing.T) {
	data := noise(1)
	s := serve(t, busy("0"), busy("0"), busy("0"), whole(data))
	expectFile(t, t.TempDir(), Request{URL: s.url}, data)
}

func TestAWaitIsShownAndCanBeCancelled(t *testing.T) {
	s := serve(t, busy("60"))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var steps []string
	ctx = progress.With(ctx, func(event progress.Event) {
		steps = append(steps, event.Step)
		cancel()
	})
	_, err := new(Client).Bytes(ctx, s.url, size)
	shown := slices.ContainsFunc(steps, func(step string) bool { return strings.HasPrefix(step, "Waiting 1m0s") })
	if !errdefs.Is(err, api.CodeCancelled) || !shown {
		t.Errorf("got %v after %q", err, steps)
	}
}

func TestAServerThatAsksForALongWaitIsLeftAlone(t *testing.T) {
	s := serve(t, busy("3600"))
	_, err := Client{Cache: t.TempDir()}.File(t.Context(), Request{URL: s.url})
	if !errdefs.Is(err, api.CodeUnavailable) || !strings.Contains(err.Error(), "1h0m0s") {
		t.Errorf("got %v", err)
	}
	s.expect(t, "")
}

func FuzzRetryAfter(f *testing.F) {
	f.Add("4294967295", "")
	f.Add("Fri, 31 Dec 9999 23:59:59 GMT", "Mon, 01 Jan 0001 00:00:00 GMT")
	f.Fuzz(func(t *testing.T, value, date string) {
		reply := replyOf(http.StatusTooManyRequests, value, date)
		defer reply.Body.Close()
		if wait, _ := retryAfter(reply); wait < 0 {
			t.Errorf("a wait of %s", wait)
		}
	})
}
