// Package config reads and edits config.toml, the settings and the permission
// profiles of one Mirage home.
package config

import (
	"runtime"
	"time"

	"github.com/mirage/mirage/pkg/api"
)

// Settings is config.toml with the defaults filled in.
type Settings struct {
	Sizes Sizes
	// Network is the mode of a VM that asks for none.
	Network api.NetworkMode
	// Mirror is a Debian mirror. Empty means apt on a Debian host, and the
	// default mirror elsewhere.
	Mirror string
	// MirrorKeyring is a file of keys that replace Debian's.
	MirrorKeyring string
	Proxy         Proxy
	// TrustCertificates are the authorities that every guest trusts besides its own.
	TrustCertificates TrustFiles
	Registry          Registry
	Transport         Transport
	TemplateCacheMB   int
	BuildCacheMB      int
	DirectSave        bool
	Spares            Spares
	TrashRetention    time.Duration
	RunLogRetention   time.Duration
	// IdleTimeout suspends a VM that nobody uses. Zero means never.
	IdleTimeout time.Duration

	// CredentialFiles has globs of the host files that are kept from agents.
	CredentialFiles []string
	Audit           Audit
	HTTP            HTTP
	// Profiles includes the built-in ones.
	Profiles map[string]*Profile
}

// Proxy stands in for the proxy variables, which many MCP clients strip from
// the environment. A variable that is set comes first.
type Proxy struct {
	HTTP, HTTPS string
	// NoProxy lists the hosts that are dialled directly.
	NoProxy []string
}

// Registry says how container registries are reached. As with Proxy, a variable
// that is set comes first.
type Registry struct {
	// Mirror is pulled from in the place of Docker Hub.
	Mirror string
	// Insecure lists the registries that may be reached without TLS.
	Insecure []string
}

// Transport is what carries calls between a supervisor and its guest's agent.
type Transport string

// The values of Transport.
const (
	// TransportAuto takes vsock where that gives a guest no way to the host's own services.
	TransportAuto   Transport = "auto"
	TransportVsock  Transport = "vsock"
	TransportSerial Transport = "serial"
)

// Sizes has the default size of each kind of guest.
type Sizes struct {
	// Default is for the image named "default".
	Default, Linux, MacOS Size
}

// Size is how much of the host a VM gets.
type Size struct {
	CPUs, MemoryMB, DiskMB int
}

// Spares limits the VMs that are started ahead of the next run.
type Spares struct {
	// CLI keeps spares for the command line too, not only for MCP servers.
	CLI      bool
	Max      int
	MemoryMB int
}

// Audit limits the audit trail.
type Audit struct {
	FileMB int
	Files  int
}

// HTTP configures `mirage serve --http` and `mirage mcp --http`.
type HTTP struct {
	TLSCert, TLSKey   string
	Hosts, Origins    []string
	RequestsPerMinute int
	Tokens            map[string]*Token
	JWT               JWT
}

// Token is a static bearer token. Only its hash is stored.
type Token struct {
	SHA256  string
	Profile string
}

// JWT says which signed bearer tokens are accepted.
type JWT struct {
	// Key is a PEM file, and JWKS a file or a URL.
	Key, JWKS        string
	Issuer, Audience string
	// Type is the typ header that a token must have. Empty checks nothing.
	Type string
	// Subjects are patterns, of which sub must match one. Empty checks nothing.
	Subjects []string
	// Claims are further claims that a token must all have, by name.
	Claims map[string]*Claim
	// PrivateIssuer says that everyone who can get a token is trusted, so that
	// Subjects and Claims need not name anyone.
	PrivateIssuer bool
	ProfileClaim  string
	// Profile is for a token without the claim. Empty refuses such a token.
	Profile string
}

// Claim is what is required of one claim of a JWT.
type Claim struct {
	// Patterns are alternatives: a value of the claim must match one.
	Patterns []string
}

// Accepted reports whether any key is named that could sign a token.
func (j JWT) Accepted() bool { return j.Key != "" || j.JWKS != "" }

const gib = 1024 // in MiB

// defaultMemoryMB gives a guest half of the host's memory, within the least that
// its system needs and the most that it usually can use.
func defaultMemoryMB(hostMB, leastMB, mostMB int) int {
	const step = 256
	half := hostMB / 2 / step * step
	return min(mostMB, max(leastMB, half))
}

// Defaults returns the settings of a home without a config.toml.
func Defaults() Settings { return defaults(HostMemoryMB()) }

func defaults(hostMemoryMB int) Settings {
	return Settings{
		Sizes: Sizes{
			Default: Size{CPUs: 1, MemoryMB: 512, DiskMB: 8 * gib},
			Linux: Size{
				CPUs:     min(4, max(1, runtime.NumCPU()/2)),
				MemoryMB: defaultMemoryMB(hostMemoryMB, 512, 4*gib),
				DiskMB:   64 * gib,
			},
			MacOS: Size{
				CPUs:     4,
				MemoryMB: defaultMemoryMB(hostMemoryMB, 4*gib, 8*gib),
				DiskMB:   96 * gib,
			},
		},
		Transport:       TransportAuto,
		Network:         api.NetPublic,
		TemplateCacheMB: 8 * gib,
		BuildCacheMB:    20 * gib,
		DirectSave:      true,
		Spares:          Spares{Max: 2, MemoryMB: 8 * gib},
		TrashRetention:  7 * 24 * time.Hour,
		RunLogRetention: time.Hour,
		CredentialFiles: usualCredentialFiles(),
		Audit:           Audit{FileMB: 16, Files: 8},
		HTTP: HTTP{
			RequestsPerMinute: 30000,
			Tokens:            map[string]*Token{},
			JWT:               JWT{Claims: map[string]*Claim{}, ProfileClaim: "mirage_profile"},
		},
		Profiles: builtinProfiles(),
	}
}
