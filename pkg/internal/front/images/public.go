package images

import (
	"slices"
	"strings"
)

// officialNames are those of Docker's official images that people run most.
const officialNames = `almalinux alpine amazonlinux archlinux bash buildpack-deps busybox caddy centos
	composer dart debian docker eclipse-temurin elasticsearch elixir erlang fedora gcc golang gradle haproxy
	haskell httpd julia mariadb maven memcached mongo mysql nginx node openjdk oraclelinux perl php postgres
	python r-base rabbitmq redis registry rockylinux ruby rust swift tomcat traefik ubuntu wordpress`

// LooksPublic reports whether people who write a name are likely to mean a registry's image: it
// has a registry or an account in it, or is that of a well-known official image.
func LooksPublic(name string) bool {
	canonical, err := CanonicalName(name)
	if err != nil {
		return false
	}
	repository, _ := splitTag(canonical)
	return strings.Contains(repository, "/") || slices.Contains(strings.Fields(officialNames), strings.ToLower(repository))
}
