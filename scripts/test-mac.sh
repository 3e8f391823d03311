#!/bin/sh
# Runs the drivers' conformance suite and the whole macOS path on a real Mac, and
# prints a table to paste into a bug report. IPSW names a restore image; the
# default downloads the latest.
set -eu
cd "$(dirname "$0")/.."
[ "$(uname -sm)" = "Darwin arm64" ] || { echo "make test-mac needs an Apple Silicon Mac" >&2; exit 1; }
mkdir -p .cache
log=.cache/test-mac.log
driver=$PWD/.cache/vz.test

CGO_ENABLED=1 go test -c -tags mac -o "$driver" ./pkg/internal/hypervisor/vz
codesign --force --sign - --entitlements entitlements.plist "$driver"
{
	"$driver" -test.v -test.timeout 30m || true
	go test -v -tags mac -count 1 -timeout 4h ./tests/mac || true
} 2>&1 | tee "$log"

echo
echo "$(bin/mirage --version), macOS $(sw_vers -productVersion) ($(sw_vers -buildVersion)), $(sysctl -n machdep.cpu.brand_string)"
echo
awk -f scripts/test-table.awk "$log"
