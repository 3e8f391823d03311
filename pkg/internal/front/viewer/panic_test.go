package viewer

import (
	"context"
	"net/http/httptest"
	"testing"

	"github.com/coder/websocket/wsjson"

	"github.com/mirage/mirage/pkg/api"
)

type faultyHost struct{ *fakeHost }

func (h faultyHost) Watch(context.Context, string, bool) (Watch, error) {
	return faultyHost{&fakeHost{closed: make(chan struct{})}}, nil
}

func (faultyHost) TakeOver(context.Context) error { panic("a fault") }

func TestAPanicEndsOnlyItsPage(t *testing.T) {
	server := httptest.NewServer(guard("secret", newRoutes(faultyHost{&fakeHost{}})))
	t.Cleanup(server.Close)
	for range 2 {
		p := openPage(t, server.URL, "desk")
		p.send(`{"take_over": true}`)
		var got notice
		must(t, wsjson.Read(t.Context(), p.Conn, &got))
		if got.Error == nil || got.Error.Code != api.CodeInternal {
			t.Errorf("the page was told %+v", got.Error)
		}
		must(t, p.CloseNow())
	}
}
