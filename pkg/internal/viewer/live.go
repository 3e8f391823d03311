package viewer

import (
	"context"
	"encoding/binary"
	"image"
	"net/http"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/screen"
)

const (
	frameInterval = 30 * time.Millisecond
	// recheckInterval is how soon a change of permissions reaches an open page.
	recheckInterval = 30 * time.Second
	maxRequestSize  = 64 << 10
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
	InControl bool           `json:"in_control"`
	Error     *errdefs.Error `json:"error,omitempty"`
}

// session is one page's live connection to one screen.
type session struct {
	host      Host
	name      string
	page      *websocket.Conn
	hands     screen.Hands
	inControl bool
	allowedAt time.Time
}

func (s server) serveScreen(w http.ResponseWriter, r *http.Request) {
	page, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer page.Close(websocket.StatusNormalClosure, "")
	page.SetReadLimit(maxRequestSize)
	live := session{host: s.host, name: r.PathValue("name"), page: page}
	_ = wsjson.Write(r.Context(), page, notice{Error: errdefs.From(live.run(r.Context()))})
}

// run ends only with an error.
func (s *session) run(pageCtx context.Context) (err error) {
	if s.hands.Screen, err = s.host.Screen(pageCtx, s.name); err != nil {
		return err
	}
	defer s.hands.Screen.Close()
	defer func() { _ = s.hands.Release(pageCtx) }()

	group, ctx := errgroup.WithContext(pageCtx)
	group.Go(func() error { return s.show(ctx) })
	group.Go(func() error { return s.obey(ctx) })
	group.Go(func() error { return s.recheck(ctx, recheckInterval) })
	return group.Wait()
}

// recheck returns once the page may no longer watch.
func (s *session) recheck(ctx context.Context, interval time.Duration) error {
	for {
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := s.host.KeepWatching(ctx, s.name); err != nil {
			return err
		}
	}
}

// show sends each change of the screen as the screen's size and the patch's
// place, in four 16-bit numbers, and then a PNG.
func (s *session) show(ctx context.Context) error {
	var shown *image.RGBA
	for {
		frame, err := s.hands.Screen.Capture(ctx)
		if err != nil {
			return err
		}
		if area := screen.Changed(shown, frame); !area.Empty() {
			var patch []byte
			for _, n := range []int{frame.Rect.Dx(), frame.Rect.Dy(), area.Min.X, area.Min.Y} {
				patch = binary.BigEndian.AppendUint16(patch, uint16(n))
			}
			picture, _, err := screen.Encode(frame.SubImage(area).(*image.RGBA), 0)
			if err == nil {
				err = s.page.Write(ctx, websocket.MessageBinary, append(patch, picture...))
			}
			if err != nil {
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

func (s *session) obey(ctx context.Context) error {
	for {
		var r request
		if err := wsjson.Read(ctx, s.page, &r); err != nil {
			return err
		}
		err := s.handle(ctx, r)
		if err == nil && r.TakeOver == nil {
			continue
		}
		answer := notice{InControl: s.inControl}
		if err != nil {
			answer.Error = errdefs.From(err)
		}
		if err := wsjson.Write(ctx, s.page, answer); err != nil {
			return err
		}
	}
}

func (s *session) handle(ctx context.Context, r request) error {
	if r.TakeOver != nil && *r.TakeOver {
		return s.control(ctx, s.host.TakeOver(ctx, s.name))
	} else if r.TakeOver != nil {
		s.handBack(ctx)
		return nil
	}
	if !s.inControl {
		return errdefs.New(errdefs.WrongState, "the page only watches").WithHint("Take over first.")
	}
	if time.Since(s.allowedAt) > recheckInterval {
		if err := s.control(ctx, s.host.KeepControl(ctx, s.name)); err != nil {
			return err
		}
	}
	switch p := r.Pointer; {
	case p != nil:
		return s.hands.Point(ctx, screen.PointerEvent{At: image.Pt(p.X, p.Y), Buttons: p.Buttons}, p.Keys)
	case r.Keys != "":
		return screen.Perform(ctx, s.hands.Screen, screen.View{}, []screen.Action{{Type: "keys", Keys: r.Keys}})
	default:
		return screen.Perform(ctx, s.hands.Screen, screen.View{}, []screen.Action{{Type: "type", Text: r.Text}})
	}
}

// control acts on the host's verdict, and returns it.
func (s *session) control(ctx context.Context, refusal error) error {
	if s.inControl, s.allowedAt = true, time.Now(); refusal != nil {
		s.handBack(ctx)
	}
	return refusal
}

func (s *session) handBack(ctx context.Context) {
	s.inControl = false
	_ = s.hands.Release(ctx) // a screen that has gone ends the session anyway
}
