// Package egress decides what a guest may reach. It has the syntax of the
// rules, and the Gate through which all of a guest's lookups and connections
// leave the host.
package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/net/idna"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// HostName is the guest's name for the host's loopback.
const HostName = "host.mirage.internal"

const (
	maxNameLength  = 253
	maxLabelLength = 63
	maxRuleLength  = 512
)

var errLoopback = errors.New(
	"in a guest that is the guest itself, and the host's loopback is " + HostName)

// Rule names destinations: a host, the hosts under a domain, or a block of
// addresses, on one port, a range of ports or all of them.
type Rule struct {
	name     string
	wildcard bool
	block    netip.Prefix
	// first and last are zero for all ports.
	first, last uint16
}

// ParseRule reads HOST, *.DOMAIN, ADDRESS or CIDR, with an optional :PORT or
// :FIRST-LAST. IPv6 needs brackets before a port.
func ParseRule(text string) (Rule, error) {
	rule, err := parseRule(strings.TrimSpace(text))
	if err != nil {
		return Rule{}, errdefs.New(api.CodeInvalidArgument,
			"%.80q is not a valid destination: %w", text, err).
			WithHint("Write example.com, example.com:443, *.example.com, 10.0.0.0/8:5432 or %s:8080.",
				HostName)
	}
	return rule, nil
}

func parseRule(text string) (rule Rule, err error) {
	switch {
	case len(text) > maxRuleLength:
		return rule, fmt.Errorf("it is longer than %d bytes", maxRuleLength)
	case strings.Contains(text, "://"):
		return rule, errors.New("it is a URL, and only a host and a port can be checked")
	}
	host, ports, hasPorts := splitPorts(text)
	if hasPorts {
		rule.first, rule.last, err = parsePorts(ports)
		if err != nil {
			return rule, err
		}
	}
	if block, ok := parseBlock(host); ok {
		rule.block = block
		if block.Addr().IsLoopback() {
			return rule, errLoopback
		}
		return rule, nil
	}
	host, rule.wildcard = strings.CutPrefix(host, "*.")
	if ascii, err := idna.Lookup.ToASCII(host); err == nil {
		host = ascii
	}
	name, ok := CleanName(host)
	if !ok {
		return rule, errors.New("it is no host name, address or CIDR block")
	}
	if name == "localhost" {
		return rule, errLoopback
	}
	rule.name = name
	return rule, nil
}

func splitPorts(text string) (host, ports string, found bool) {
	if inner, ok := strings.CutPrefix(text, "["); ok {
		if host, ok := strings.CutSuffix(inner, "]"); ok {
			return host, "", false
		}
		if host, ports, ok := strings.Cut(inner, "]:"); ok {
			return host, ports, true
		}
	}
	if strings.Count(text, ":") == 1 {
		return strings.Cut(text, ":")
	}
	return text, "", false
}

func parsePorts(text string) (first, last uint16, err error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	low, lowErr := strconv.ParseUint(from, 10, 16)
	high, highErr := strconv.ParseUint(to, 10, 16)
	if lowErr != nil || highErr != nil || low == 0 || low > high {
		return 0, 0, errors.New("a port is a number from 1 to 65535, or a range such as 8000-8100")
	}
	return uint16(low), uint16(high), nil
}

// parseBlock reads a CIDR block, or an address as a block of one.
func parseBlock(text string) (netip.Prefix, bool) {
	block, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil && addr.Zone() == "" {
		block, err = addr.Prefix(addr.BitLen())
	}
	if err != nil {
		return netip.Prefix{}, false
	}
	block = block.Masked()
	if block.Addr().Is4In6() {
		block = netip.PrefixFrom(block.Addr().Unmap(), block.Bits()-96)
	}
	return block, true
}

// CleanName returns a host name in lower case and without a final dot. It
// refuses what some resolver would read as an address, such as 0x7f.1.
func CleanName(name string) (string, bool) {
	name = strings.TrimSuffix(name, ".")
	if len(name) > maxNameLength || strings.ContainsFunc(name, notInName) {
		return "", false
	}
	name = strings.ToLower(name)
	var label string
	for label = range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabelLength || label[0] == '-' {
			return "", false
		}
	}
	// label is now the last one, which is a number only in an address.
	if strings.Trim(label, "0123456789") == "" || strings.HasPrefix(label, "0x") {
		return "", false
	}
	return name, true
}

func notInName(r rune) bool {
	isLetter := ('a' <= r && r <= 'z') || ('A' <= r && r <= 'Z')
	isDigit := '0' <= r && r <= '9'
	return !isLetter && !isDigit && r != '-' && r != '_' && r != '.'
}

// String returns the rule in the one spelling in which it is stored.
func (r Rule) String() string {
	host := r.name
	switch {
	case r.wildcard:
		host = "*." + r.name
	case r.block.IsSingleIP():
		host = r.block.Addr().String()
	case r.block.IsValid():
		host = r.block.String()
	}
	if r.first == 0 {
		return host
	}
	if r.block.Addr().Is6() {
		host = "[" + host + "]"
	}
	if r.first == r.last {
		return fmt.Sprintf("%s:%d", host, r.first)
	}
	return fmt.Sprintf("%s:%d-%d", host, r.first, r.last)
}

// Named reports whether the rule names hosts rather than addresses.
func (r Rule) Named() bool { return r.name != "" }

// Matches reports whether the rule covers a port of the host with a clean name.
func (r Rule) Matches(name string, port uint16) bool {
	return r.hasName(name) && r.hasPort(port)
}

func (r Rule) hasName(name string) bool {
	if r.wildcard {
		return name != HostName && strings.HasSuffix(name, "."+r.name)
	}
	return r.Named() && name == r.name
}

func (r Rule) hasPort(port uint16) bool {
	return r.first == 0 || (r.first <= port && port <= r.last)
}
