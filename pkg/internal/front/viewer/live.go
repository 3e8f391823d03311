package viewer

import (
	"context"
	"encoding/binary"
	"image"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/screen"
)

const (
	frameInterval = 30 * time.Millisecond
	// recheckInterval is how soon a change of permissions reaches an open page.
	recheckInterval = time.Second
	// lastWriteTimeout is how long a page has to take what is under way when its session ends.
	lastWriteTimeout = 10 * time.Second
	maxRequestSize   = 64 << 10
)

// request is a message from the page. It has one of its fields.
type request struct {
	TakeOver *bool `json:"take_over"`
	// Text and Keys are whole keystrokes, so a page that goes away in the middle
	// of one leaves no key down.
	Text    string `json:"text"`
	Keys    string `json:"keys"`
	Pointer *struct {
		X       int            `json:"x"`
		Y       int            `json:"y"`
		Buttons screen.Buttons `json:"buttons"`
		// Keys are held for as long as a button is.
		Keys string `json:"keys"`
	} `json:"pointer"`
}

// notice is a text message to the page. A binary one is a patch of the picture.
type notice struct {
	InControl bool       `json:"in_control"`
	Error     *api.Error `json:"error,omitempty"`
}

// session is one page's live connection to one screen.
type session struct {
	watch Watch
	page  *websocket.Conn

	// deciding is held while inControl is decided on.
	deciding  sync.Mutex
	inControl atomic.Bool
	// working is held while hands are in use.
	working sync.Mutex
	hands   screen.InputTracker
}

func (s server) serveScreen(w http.ResponseWriter, r *http.Request) {
	page, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer page.Close(websocket.StatusNormalClosure, "")
	page.SetReadLimit(maxRequestSize)
	watch, err := s.backend.Watch(r.Context(), r.PathValue("name"), r.URL.Query().Has("ask"))
	if err == nil {
		err = (&session{watch: watch, page: page}).run(r.Context())
	}
	_ = wsjson.Write(r.Context(), page, notice{Error: hint.Person().Error(err)})
}

// run serves the session until one of its tasks fails, and returns that error.
func (s *session) run(pageCtx context.Context) error {
	s.hands.Screen = controlled{s.watch, &s.inControl}
	defer s.watch.Close()
	defer s.handBack(pageCtx)

	// Cancelling a read or a write would close the connection before the page learns why the
	// session has ended. So listen goes on until the caller closes it, and a write is finished.
	ctx, cancel := context.WithCancel(pageCtx)
	defer cancel()
	requests := make(chan request)
	failures := make(chan error, 4)
	report := func(task func() error) { failures <- panics.Catch(task) }
	go report(func() error { return s.listen(pageCtx, ctx.Done(), requests) })
	var work sync.WaitGroup
	work.Go(func() { report(func() error { return s.sendFrames(ctx) }) })
	work.Go(func() { report(func() error { return s.handleRequests(ctx, requests) }) })
	work.Go(func() { report(func() error { return s.recheck(ctx) }) })
	err := <-failures
	cancel()
	stalled := time.AfterFunc(lastWriteTimeout, func() { _ = s.page.CloseNow() })
	defer stalled.Stop()
	work.Wait()
	return err
}

// listen passes on the page's requests until done is closed.
func (s *session) listen(ctx context.Context, done <-chan struct{}, requests chan<- request) error {
	for {
		var r request
		if err := wsjson.Read(ctx, s.page, &r); err != nil {
			return err
		}
		select {
		case requests <- r:
		case <-done:
			return nil
		}
	}
}

// controlled is a screen on which nothing can be pressed once control has ended, not even
// the rest of a long text. What is held down can still be released.
type controlled struct {
	screen.Screen
	inControl *atomic.Bool
}

func (c controlled) Send(ctx context.Context, events ...screen.Event) error {
	if !c.inControl.Load() && slices.ContainsFunc(events, presses) {
		return errOnlyWatching()
	}
	return c.Screen.Send(ctx, events...)
}

func presses(event screen.Event) bool {
	if key, ok := event.(screen.KeyEvent); ok {
		return key.Down
	}
	pointer, ok := event.(screen.PointerEvent)
	return ok && pointer.Buttons != 0
}

func errOnlyWatching() error {
	return errdefs.New(api.CodeWrongState, "the page only watches").WithHint("Take over first.")
}

// recheck ends the page's control once it may not have it, and returns once it may no
// longer watch.
func (s *session) recheck(ctx context.Context) error {
	for {
		select {
		case <-time.After(recheckInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := s.watch.KeepWatching(ctx); err != nil {
			return err
		}
		if refusal := s.keepControl(ctx); refusal != nil {
			lostControl := notice{Error: hint.Person().Error(refusal)}
			if err := wsjson.Write(context.WithoutCancel(ctx), s.page, lostControl); err != nil {
				return err
			}
		}
	}
}

// sendFrames sends each change of the screen to the page.
func (s *session) sendFrames(ctx context.Context) error {
	var shown *image.RGBA
	for {
		frame, err := s.watch.Capture(ctx)
		if err != nil {
			return err
		}
		if area := screen.Changed(shown, frame); !area.Empty() {
			if err := s.sendPatch(ctx, frame, area); err != nil {
				return err
			}
		}
		shown = frame
		select {
		case <-time.After(frameInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// sendPatch sends a part of a frame: the screen's size and the part's place, in four 16-bit
// numbers, and then a PNG.
func (s *session) sendPatch(ctx context.Context, frame *image.RGBA, area image.Rectangle) error {
	var patch []byte
	for _, n := range []int{frame.Rect.Dx(), frame.Rect.Dy(), area.Min.X, area.Min.Y} {
		patch = binary.BigEndian.AppendUint16(patch, uint16(n))
	}
	picture, _, err := screen.Encode(frame.SubImage(area).(*image.RGBA), 0)
	if err != nil {
		return err
	}
	patch = append(patch, picture...)
	return s.page.Write(context.WithoutCancel(ctx), websocket.MessageBinary, patch)
}

// handleRequests answers only a request that failed, or that takes or gives back control.
func (s *session) handleRequests(ctx context.Context, requests <-chan request) error {
	for {
		var r request
		select {
		case r = <-requests:
		case <-ctx.Done():
			return ctx.Err()
		}
		err := s.handle(ctx, r)
		if err == nil && r.TakeOver == nil {
			continue
		}
		answer := notice{InControl: s.inControl.Load()}
		if err != nil {
			answer.Error = hint.Person().Error(err)
		}
		if err := wsjson.Write(context.WithoutCancel(ctx), s.page, answer); err != nil {
			return err
		}
	}
}

func (s *session) handle(ctx context.Context, r request) error {
	if r.TakeOver != nil && *r.TakeOver {
		return s.takeOver(ctx)
	}
	if r.TakeOver != nil {
		s.handBack(ctx)
		return nil
	}
	s.working.Lock()
	defer s.working.Unlock()
	if !s.inControl.Load() {
		return errOnlyWatching()
	}
	if p := r.Pointer; p != nil {
		event := screen.PointerEvent{At: image.Pt(p.X, p.Y), Buttons: p.Buttons}
		return s.hands.Point(ctx, event, p.Keys)
	}
	action := api.InputAction{Type: "type", Text: r.Text}
	if r.Keys != "" {
		action = api.InputAction{Type: "keys", Keys: r.Keys}
	}
	return screen.Perform(ctx, s.hands.Screen, screen.View{}, []api.InputAction{action})
}

func (s *session) takeOver(ctx context.Context) error {
	s.deciding.Lock()
	defer s.deciding.Unlock()
	if err := s.watch.TakeOver(ctx); err != nil {
		s.handBack(ctx)
		return err
	}
	s.inControl.Store(true)
	return nil
}

// keepControl returns why the page has just lost control, if it has.
func (s *session) keepControl(ctx context.Context) error {
	s.deciding.Lock()
	defer s.deciding.Unlock()
	if !s.inControl.Load() {
		return nil
	}
	err := s.watch.KeepControl(ctx)
	if err != nil {
		s.handBack(ctx)
	}
	return err
}

func (s *session) handBack(ctx context.Context) {
	s.inControl.Store(false) // this cuts short any text that is being typed
	s.working.Lock()
	defer s.working.Unlock()
	_ = s.hands.Release(ctx) // a screen that has gone ends the session anyway
}
