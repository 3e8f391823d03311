package config

import (
	"maps"
	"slices"

	"github.com/mirage/mirage/pkg/api"
)

// key ties a dotted name in the file to a field of Settings.
type key struct {
	name  string
	value value
	doc   string
}

// newKey lets a table of keys give the name and field on one line, and the description below.
func newKey(name string, value value, doc string) key {
	return key{name: name, value: value, doc: doc}
}

// The tables whose entries the user names.
const (
	profilesTable = "profiles."
	tokensTable   = "http.tokens."
	claimsTable   = "http.jwt.claims."
)

// keys lists every key, including those of each claim, token and profile in s.
func (s *Settings) keys() []key {
	keys := slices.Concat(s.generalKeys(), s.credentialKeys(), s.Audit.keys(), s.HTTP.keys())
	for _, name := range slices.Sorted(maps.Keys(s.HTTP.JWT.Claims)) {
		patterns := list(&s.HTTP.JWT.Claims[name].Patterns, anyWord)
		keys = append(keys, newKey(claimsTable+name, patterns,
			"Patterns, of which this claim of a token must match one."))
	}
	for _, name := range slices.Sorted(maps.Keys(s.HTTP.Tokens)) {
		keys = append(keys, within(tokensTable+name, s.HTTP.Tokens[name].keys())...)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Profiles)) {
		keys = append(keys, within(profilesTable+name, s.Profiles[name].keys())...)
	}
	return keys
}

// generalKeys lists the keys that have no bearing on permissions.
func (s *Settings) generalKeys() []key {
	return slices.Concat(
		[]key{
			newKey("network", networkMode(&s.Network, api.NetOpen),
				"Network mode of a VM that asks for none."),
			newKey("mirror", server(&s.Mirror, anyWord),
				"Debian mirror for the kernel and the default image. "+
					"Empty: apt on Debian, ftp.debian.org elsewhere."),
			newKey("mirror_keyring", file(&s.MirrorKeyring),
				"File with the OpenPGP keys of a mirror that does not sign with Debian's."),
			newKey("proxy.http", server(&s.Proxy.HTTP, checkProxy),
				"Proxy for plain HTTP, where HTTP_PROXY is not set."),
			newKey("proxy.https", server(&s.Proxy.HTTPS, checkProxy),
				"Proxy for everything else, where HTTPS_PROXY is not set."),
			newKey("proxy.no_proxy", list(&s.Proxy.NoProxy, checkHost),
				"Hosts that are dialled directly, where NO_PROXY is not set."),
			newKey(TrustKey, list((*[]string)(&s.TrustCertificates), checkAbsolute),
				"PEM or DER files of certificate authorities that every guest is to trust, "+
					"such as that of a proxy which re-signs TLS."),
			newKey("registry.mirror", server(&s.Registry.Mirror, checkRegistryMirror),
				"Registry to pull from in the place of Docker Hub, "+
					"where MIRAGE_REGISTRY_MIRROR is not set."),
			newKey("registry.insecure", list(&s.Registry.Insecure, checkHost),
				"Registries that may be reached without TLS, "+
					"where MIRAGE_INSECURE_REGISTRIES is not set."),
			newKey("transport", oneOf(&s.Transport, TransportAuto, TransportVsock, TransportSerial),
				"How the agent of a QEMU guest is reached: auto, vsock or serial."),
			newKey("direct_save", boolean(&s.DirectSave),
				"Whether a save reads a guest's memory straight out of QEMU, which keeps its pause short."),
			newKey("template_cache", size(&s.TemplateCacheMB, 0),
				"Disk space for the warm templates that make runs fast, "+
					"and as much again for the flat images that forks share."),
			newKey("build_cache", size(&s.BuildCacheMB, 0),
				"Disk space for the steps, cache mounts and downloads of builds."),
			newKey("trash_retention", duration(&s.TrashRetention),
				"How long a deleted VM or snapshot, a reverted state "+
					"or a replaced host file can be recovered."),
			newKey("run_log_retention", duration(&s.RunLogRetention),
				"How long the logs of a finished run are kept."),
			newKey("idle_timeout", duration(&s.IdleTimeout),
				"Suspend a VM that nobody has used for this long. 0: never."),
			newKey("spares.cli", boolean(&s.Spares.CLI),
				"Start spare VMs ahead for the command line too, not only for MCP."),
			newKey("spares.max", count(&s.Spares.Max, 0),
				"Most spare VMs at once."),
			newKey("spares.memory", size(&s.Spares.MemoryMB, 0),
				"Most memory for all spare VMs together."),
		},
		within("sizes.default", s.Sizes.Default.keys("the default image")),
		within("sizes.linux", s.Sizes.Linux.keys("other Linux guests")),
		within("sizes.macos", s.Sizes.MacOS.keys("macOS guests")),
	)
}

func (s *Settings) credentialKeys() []key {
	return []key{
		newKey(credentialFilesKey, list(&s.CredentialFiles, checkFileGlob),
			"Host files that an agent's mounts and copies leave out, unless Git tracks them."),
	}
}

func (s *Size) keys(guests string) []key {
	return []key{
		newKey("cpus", count(&s.CPUs, 1), "CPUs of "+guests+"."),
		newKey("memory", size(&s.MemoryMB, 128), "Memory of "+guests+"."),
		newKey("disk", size(&s.DiskMB, 64),
			"Size of the sparse disk of "+guests+". An image made before keeps a larger one."),
	}
}

func (a *Audit) keys() []key {
	return within("audit", []key{
		newKey("file_size", size(&a.FileMB, 1), "Size at which the audit trail starts a new file."),
		newKey("files", count(&a.Files, 1), "Full files that are kept beside the current one."),
	})
}

func (h *HTTP) keys() []key {
	return within("http", []key{
		newKey("tls_cert", file(&h.TLSCert),
			"PEM certificate chain. Required off loopback."),
		newKey("tls_key", file(&h.TLSKey),
			"PEM private key of the certificate."),
		newKey("hosts", list(&h.Hosts, anyWord),
			"Names accepted in the Host header, beside loopback and those in the certificate."),
		newKey("origins", list(&h.Origins, anyWord),
			"Web origins that may call, such as https://app.example.com."),
		newKey("requests_per_minute", count(&h.RequestsPerMinute, 1),
			"Requests that each caller may make."),
		newKey("jwt.key", file(&h.JWT.Key),
			"PEM file with the public key that signs tokens."),
		newKey("jwt.jwks", text(&h.JWT.JWKS),
			"File or https URL of a JSON Web Key Set."),
		newKey("jwt.issuer", text(&h.JWT.Issuer),
			"Required iss claim. It must be set with jwks."),
		newKey("jwt.type", text(&h.JWT.Type),
			"Required typ header, such as at+jwt. Empty: any."),
		newKey("jwt.audience", text(&h.JWT.Audience),
			"Required aud claim."),
		newKey("jwt.subjects", list(&h.JWT.Subjects, anyWord),
			"Patterns, of which the sub claim must match one."),
		newKey("jwt.private_issuer", boolean(&h.JWT.PrivateIssuer),
			"Trust everyone who can get a token, so that no subject or claim need be named."),
		newKey("jwt.profile_claim", text(&h.JWT.ProfileClaim),
			"Claim that names the profile, or is a list with one profile in it."),
		newKey("jwt.profile", text(&h.JWT.Profile),
			"Profile of a token without that claim. Empty: such a token is refused."),
	})
}

func (t *Token) keys() []key {
	return []key{
		newKey("sha256", text(&t.SHA256), "SHA-256 of the bearer token, in hexadecimal."),
		newKey("profile", text(&t.Profile), "Profile that the token selects."),
	}
}

func (p *Profile) keys() []key {
	return []key{
		newKey("allow", list(&p.Allow, checkRule),
			"Calls that run."),
		newKey("ask", list(&p.Ask, checkRule),
			"Calls that wait for a person. Beats allow."),
		newKey("deny", list(&p.Deny, checkRule),
			"Calls that are refused. Beats ask and allow."),
		newKey("without_approval", list(&p.WithoutApproval, checkRisk),
			"Risks that need no approval: network, widening, expose, secrets, credentials, "+
				"hidden, protected, loss, settings, apply, or * for all but apply."),
		newKey("approve_at_host", boolean(&p.ApproveAtHost),
			"Take approvals only from `mirage approve`, never from the caller's client."),
		newKey("own_only", boolean(&p.OwnOnly),
			"Hide every VM and volume that the caller did not make."),
		newKey("read", list(&p.Read, checkFolder),
			"Host folders that may be read."),
		newKey("write", list(&p.Write, checkFolder),
			"Host folders that may be read and written."),
		newKey("workspaces", list(&p.Workspaces, checkWorkspaceFolder),
			"Host folders that may be read only as a workspace, and written only by an apply, "+
				"which asks. @dir is the folder of `mirage mcp --dir`."),
		newKey("network", networkMode(&p.Network, api.NetBridged),
			"Widest network mode."),
		newKey("hosts", list(&p.Hosts, checkGlob),
			"What an allowlist may name, beyond what the widest mode reaches anyway."),
		newKey("secrets", list(&p.Secrets, checkGlob),
			"Secrets that a VM may be given."),
		newKey("expose", boolean(&p.Expose),
			"Allow ports that other machines can reach, and the host's microphone and clipboard."),
		newKey("max_vms", count(&p.Quota.VMs, 0),
			"Most VMs. 0: no limit."),
		newKey("max_cpus", count(&p.Quota.CPUs, 0),
			"Most CPUs over all the caller's VMs. 0: no limit."),
		newKey("max_memory", size(&p.Quota.MemoryMB, 0),
			"Most memory over all the caller's VMs. 0: no limit."),
		newKey("max_disk", size(&p.Quota.DiskMB, 0),
			"Most disk size over all the caller's VMs and volumes, and most host space for them "+
				"with their snapshots and trash. 0: no limit."),
		newKey("ttl", duration(&p.TTL),
			"Default and longest life of a new VM. 0: unlimited."),
		newKey("command", list(&p.Command, anyWord),
			"Program, with its arguments, that may narrow each decision."),
	}
}

// within puts the name of a table before the name of each key.
func within(table string, keys []key) []key {
	for i := range keys {
		keys[i].name = table + "." + keys[i].name
	}
	return keys
}

func names(keys []key) []string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = key.name
	}
	return names
}
