#!/bin/sh
# Compiles test suites into a folder, from which `make test-kvm PREBUILT=FOLDER` runs
# them. The suite tests/core becomes FOLDER/tests/core.test.
set -eu
[ $# -ge 2 ] || { echo "usage: build-suites.sh FOLDER SUITE..." >&2; exit 2; }
mkdir -p "$1"
folder=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/.."

for suite; do
	CGO_ENABLED=0 go test -c -vet=off -tags bench -o "$folder/$suite.test" "./$suite"
done
