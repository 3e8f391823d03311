package agent

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// connectTimeout is the wait for each address of another host.
const connectTimeout = 30 * time.Second

func (s *Server) connect(c *call, request wire.Address) error {
	if err := checkAddress(request); err != nil {
		return err
	}
	connect := connectToHost
	if request.Socket != "" {
		connect = s.connectToSocket
	}
	server, err := connect(request)
	if err != nil {
		return err
	}
	return relay(c, server)
}

func checkAddress(address wire.Address) error {
	isPort := len(address.Hosts) > 0 && address.Port >= 0 && address.Port <= math.MaxUint16
	if !isPort && address.Socket == "" {
		return errdefs.New(api.CodeInvalidArgument, "the address is neither a port nor a socket")
	}
	return nil
}

func connectToHost(request wire.Address) (socket, error) {
	var firstErr error
	for _, address := range request.Hosts {
		server, err := dialTCPWithin(connectTimeout, netip.AddrPortFrom(address, uint16(request.Port)))
		if err == nil {
			return server, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return nil, socketError("connect", firstErr)
}

func (s *Server) connectToSocket(request wire.Address) (socket, error) {
	account, err := s.account(request.User)
	if err != nil {
		return nil, err
	}
	var server socket
	err = withAccount(account, func() (err error) {
		server, err = dialUnix(socketPath(request.Socket, account))
		return err
	})
	if err != nil {
		return nil, socketError("connect", err)
	}
	return server, nil
}

// socketPath leaves a name that begins with @ alone, which on Linux is an abstract socket.
func socketPath(path string, account Account) string {
	if filepath.IsAbs(path) || strings.HasPrefix(path, "@") {
		return path
	}
	return filepath.Join(account.Home, path)
}

func socketError(verb string, cause error) error {
	if errors.Is(cause, fs.ErrPermission) {
		return errdefs.New(api.CodeDenied, "the user may not %s there: %w", verb, cause).
			WithHint("Name another user, or change the permissions in the guest.")
	}
	return errdefs.New(api.CodeUnavailable, "the guest cannot %s there: %w", verb, cause).
		WithHint("Check the address, and what runs in the guest.")
}
