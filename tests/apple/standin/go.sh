#!/bin/sh
# Is `go`, with vz and purego replaced by their stand-ins and the Apple driver
# selected, so that the driver runs on Linux. Call it from the repository's root.
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp go.mod go.sum "$work"
go mod edit -replace github.com/Code-Hex/vz/v3=./tests/apple/standin/vz \
	-replace github.com/ebitengine/purego=./tests/apple/standin/purego "$work/go.mod"
CGO_ENABLED=0 GOFLAGS="${GOFLAGS:-} -modfile=$work/go.mod -tags=vzstub" go "$@"
