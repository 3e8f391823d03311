package download

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/sleep"
)

const (
	// maxBusyWait bounds all the waits of one request together.
	maxBusyWait = 5 * time.Minute
	// firstBusyWait is the least wait. It doubles each time, so that a server which
	// always says "at once" uses up maxBusyWait in a dozen requests.
	firstBusyWait = 100 * time.Millisecond
)

// ErrBusy is in the error of a request whose server asks for more waiting than
// Mirage does. Such a request is not tried again.
var ErrBusy = errors.New("it is busy")

// WaitWhileBusy calls send, and again after each wait that the server asks for with
// Retry-After. It reports the waits as progress.
func WaitWhileBusy(
	ctx context.Context, host string, send func() (*http.Response, error),
) (*http.Response, error) {
	left := maxBusyWait
	for least := firstBusyWait; ; least *= 2 {
		reply, err := send()
		if err != nil {
			return nil, err
		}
		asked, busy := retryAfter(reply)
		if !busy {
			return reply, nil
		}
		_ = reply.Body.Close()
		wait := max(asked, least)
		if wait > left {
			status := fmt.Sprintf("%d %s", reply.StatusCode, http.StatusText(reply.StatusCode))
			return nil, errdefs.New(api.CodeUnavailable,
				"%s answered %s: %w, and asks for a wait of %s", host, status, ErrBusy, asked).
				WithHint("Try again after that. Mirage itself waits at most %s for one request.",
					maxBusyWait)
		}
		left -= wait
		step := progress.Begin(ctx, fmt.Sprintf("Waiting %s, since %s is busy", wait, host), 0)
		err = sleep.For(ctx, wait)
		step.End()
		if err != nil {
			return nil, err
		}
	}
}

// retryAfter returns the wait that a busy server asks for, in seconds or as a date.
func retryAfter(reply *http.Response) (wait time.Duration, asked bool) {
	if reply.StatusCode != http.StatusTooManyRequests &&
		reply.StatusCode != http.StatusServiceUnavailable {
		return 0, false
	}
	value := reply.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second, true
	}
	until, err := http.ParseTime(value)
	if err != nil {
		return 0, false
	}
	// The server's own clock comes first, since this host's may differ from it.
	now, err := http.ParseTime(reply.Header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(until.Sub(now), 0).Round(time.Second), true
}
