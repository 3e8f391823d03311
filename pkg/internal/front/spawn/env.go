package spawn

import (
	"os"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// supervisorEnv returns the whole environment of a guest's supervisor.
func (s *Service) supervisorEnv(guest vm.Config) []string {
	agent, _ := AgentPath(guest) // a guest can run without one
	// Of two values for a variable the last wins, and these paths are absolute.
	own := []string{
		"MIRAGE_HOME=" + s.Home.Dir,
		"MIRAGE_CACHE=" + s.Home.Cache,
		"MIRAGE_LOG_DIR=" + s.Home.LogDir,
		control.AgentVariable + "=" + agent,
	}
	return slices.Concat(inheritedEnv(), s.ProxyEnv(), own, s.driverEnv())
}

// inheritedEnv returns the part of this process's environment that a supervisor gets. It
// leaves out any tokens and keys, because a supervisor lives long, and next to a guest.
func inheritedEnv() []string {
	passed := []string{"PATH", "HOME", "USER", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR"}
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return !strings.HasPrefix(name, "MIRAGE_") && !slices.Contains(passed, strings.ToUpper(name))
	})
}

// ProxyEnv returns the variables that give a supervisor the proxies for its guest.
func (s *Service) ProxyEnv() []string {
	proxy := s.Proxy.ForGuests()
	return []string{
		"HTTP_PROXY=" + proxy.HTTP,
		"HTTPS_PROXY=" + proxy.HTTPS,
		"NO_PROXY=" + strings.Join(proxy.NoProxy, ","),
	}
}

// driverEnv returns the variables that a driver reads, beside MIRAGE_ACCEL.
func (s *Service) driverEnv() []string {
	return []string{
		control.TransportVariable + "=" + string(s.Transport),
		"GITHUB_ACTIONS=" + os.Getenv("GITHUB_ACTIONS"), // it changes the advice on /dev/kvm
	}
}
