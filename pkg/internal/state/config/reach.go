package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"unicode"
)

// The environment variables that come before the settings of Registry.
const (
	RegistryMirrorVariable     = "MIRAGE_REGISTRY_MIRROR"
	InsecureRegistriesVariable = "MIRAGE_INSECURE_REGISTRIES"
)

// hiddenLogin stands for the user and the password of an address that is shown.
const hiddenLogin = "***"

// InForce returns p with each setting replaced by its variable, if that is set.
func (p Proxy) InForce() Proxy {
	p.HTTP = cmp.Or(proxyVariable("HTTP_PROXY"), p.HTTP)
	p.HTTPS = cmp.Or(proxyVariable("HTTPS_PROXY"), p.HTTPS)
	if hosts := proxyVariable("NO_PROXY"); hosts != "" {
		p.NoProxy = splitHosts(hosts)
	}
	return p
}

// ForGuests is InForce for the traffic of guests, for which ALL_PROXY counts too.
func (p Proxy) ForGuests() Proxy {
	all := proxyVariable("ALL_PROXY")
	p.HTTP = cmp.Or(all, p.HTTP)
	p.HTTPS = cmp.Or(all, p.HTTPS)
	return p.InForce()
}

// InForce returns r with each setting replaced by its variable, if that is set.
func (r Registry) InForce() Registry {
	r.Mirror = cmp.Or(os.Getenv(RegistryMirrorVariable), r.Mirror)
	if hosts := os.Getenv(InsecureRegistriesVariable); hosts != "" {
		r.Insecure = splitHosts(hosts)
	}
	return r
}

func proxyVariable(name string) string {
	return cmp.Or(os.Getenv(name), os.Getenv(strings.ToLower(name)))
}

func splitHosts(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
}

// HideLogin returns an address, valid or not, without its user and password.
func HideLogin(address string) string {
	at := strings.LastIndex(address, "@")
	if at < 0 {
		return address
	}
	for _, scheme := range proxySchemes() {
		if strings.HasPrefix(address, scheme+"://") {
			return scheme + "://" + hiddenLogin + address[at:]
		}
	}
	return hiddenLogin + address[at:]
}

func proxySchemes() []string { return []string{"http", "https", "socks5", "socks5h"} }

// server is the value of an address that may hold a password. The password is stored in the
// file, but hidden wherever the value is shown.
func server(field *string, check func(string) error) value {
	v := text(field)
	parseText := v.parse
	v.parse = func(words []string) error {
		if err := parseText(words); err != nil {
			return err
		}
		// Someone has copied the address as it was shown.
		if strings.Contains(*field, hiddenLogin+"@") && HideLogin(*field) == *field {
			return fmt.Errorf("write the user and the password in the place of %s", hiddenLogin)
		}
		return check(*field)
	}
	v.format = func() string { return HideLogin(*field) }
	return v
}

// checkProxy never quotes the address, since a mistake can put its password anywhere.
func checkProxy(address string) error {
	if address == "" {
		return nil
	}
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Hostname() == "" || parsed.RequestURI() != "/" || parsed.Fragment != "" {
		return errors.New("write a proxy as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, " +
			"with %XX for any of /?#% in the password")
	}
	if !slices.Contains(proxySchemes(), parsed.Scheme) {
		return fmt.Errorf("the scheme of a proxy is one of %v", proxySchemes())
	}
	return nil
}

func checkRegistryMirror(address string) error {
	if strings.Contains(address, "@") {
		return errors.New("a registry's address takes no password; use `docker login`")
	}
	return nil
}

// checkHost refuses what could not be one item of a variable's list.
func checkHost(host string) error {
	isForbidden := func(r rune) bool {
		return unicode.IsSpace(r) || unicode.IsControl(r) || r == ',' || r == '@'
	}
	if host == "" || strings.ContainsFunc(host, isForbidden) || strings.Contains(host, "://") {
		return fmt.Errorf("%q is not one host, such as example.com or example.com:5000", HideLogin(host))
	}
	return nil
}
