#!/bin/sh
# Checks the code of both kinds of Mac on any host, against the API that the real
# vz has for each. It vets, and links the programs. Only vz's own bodies and its
# Objective-C are left out, since they need Apple's SDK.
#
# These variables narrow the check:
#   ARCHS  the architectures; the default is both
#   VET    the packages to vet
#   LINK   the programs to link
set -eu
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

vz=github.com/Code-Hex/vz/v3
go mod download $vz
go build -o "$work/vzapi" ./tests/apple/vzapi

for arch in ${ARCHS:-arm64 amd64}; do
	mkdir -p "$work/$arch/bin"
	"$work/vzapi" "$arch" "$(go list -m -f '{{.Dir}}' $vz)" "$work/$arch/vz"
	cp go.mod go.sum "$work/$arch"
	go mod edit -replace "$vz=$work/$arch/vz" "$work/$arch/go.mod"
done

# for_mac runs a command of go for $arch. Nothing that it makes is ever run, so
# the compiler saves time by leaving out its optimizations and debug information.
for_mac() {
	verb=$1
	shift
	GOOS=darwin GOARCH=$arch CGO_ENABLED=0 go "$verb" -modfile "$work/$arch/go.mod" \
		-tags vzstub,mac -gcflags 'all=-N -l -dwarf=false' "$@"
}

for arch in ${ARCHS:-arm64 amd64}; do
	case $arch in
	arm64) packages=./... ;;
	*) packages="./pkg/internal/supervisor/hypervisor/vz ./tests/mac" ;; # all that differs from arm64
	esac
	# shellcheck disable=SC2086 # The variables hold several words.
	for_mac vet ${VET:-$packages}
	# shellcheck disable=SC2086
	for_mac build -ldflags '-s -w' -o "$work/$arch/bin" ${LINK:-./cmd/...}
done
