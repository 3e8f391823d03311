#!/bin/sh
# Vets the code of an Apple Silicon Mac on any host, against the API of the real vz.
# Arguments go to `go vet`; the default is every package.
set -eu
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

go mod download github.com/Code-Hex/vz/v3
go run ./tests/apple/vzapi "$(go list -m -f '{{.Dir}}' github.com/Code-Hex/vz/v3)" "$work/vz"
cp go.mod go.sum "$work"
go mod edit -replace "github.com/Code-Hex/vz/v3=$work/vz" "$work/go.mod"

[ $# -gt 0 ] || set -- ./...
GOOS=darwin GOARCH=arm64 CGO_ENABLED=0 go vet -modfile "$work/go.mod" -tags vzstub,mac "$@"
