package viewer

import (
	"context"
	"crypto/rand"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
)

// browserTimeout is how long a browser may take to start.
const browserTimeout = 20 * time.Second

// OpenBrowser shows an address in the user's browser, and reports whether one
// came for it. Other users can read a command line, so the browser is given a
// link that redirects once, and never the token.
func OpenBrowser(ctx context.Context, address string) bool {
	opener := browserProgram()
	if opener == "" {
		return false
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, browserTimeout)
	defer cancel()
	var redeemed atomic.Bool
	ticket := "/" + rand.Text()
	redirect := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != ticket || redeemed.Swap(true) {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Location", address)
		w.Header().Set("Content-Length", "0")
		w.WriteHeader(http.StatusSeeOther)
		_ = http.NewResponseController(w).Flush()
		cancel()
	})
	server := &http.Server{ReadHeaderTimeout: browserTimeout, Handler: redirect}
	defer server.Close()
	go func() { _ = server.Serve(listener) }()

	link := "http://" + listener.Addr().String() + ticket
	browser := exec.Command(opener, link) //nolint:noctx // the browser stays open
	browser.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	go func() {
		if browser.Run() != nil {
			cancel()
		}
	}()
	<-ctx.Done()
	return redeemed.Load()
}

// browserProgram is empty where no window could appear.
func browserProgram() string {
	switch {
	case os.Getenv("BROWSER") != "":
		return os.Getenv("BROWSER")
	case runtime.GOOS == "darwin" && os.Getenv("SSH_CONNECTION") == "":
		return "open"
	case os.Getenv("DISPLAY") != "" || os.Getenv("WAYLAND_DISPLAY") != "":
		return "xdg-open"
	}
	return ""
}
