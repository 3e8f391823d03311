#!/bin/sh
# Tests Mirage on a real Mac, and prints a table to paste into a bug report.
#
#   test-mac.sh vms     the drivers' conformance suite, Linux guests, and on Apple Silicon
#                       the whole macOS path. IPSW names a restore image; the default
#                       downloads the latest. TART names an image of Tart's, or the
#                       absolute path of a VM's folder.
#   test-mac.sh no-vms  what a Mac that cannot start a VM can still show: the agent as a
#                       native program, and prep's edits of a real APFS disk.
set -eu
cd "$(dirname "$0")/.."
part=${1:?usage: test-mac.sh vms|no-vms}
[ "$(uname -s)" = Darwin ] || { echo "This needs a Mac. On Linux, run \`make test-kvm\`." >&2; exit 1; }
mkdir -p .cache
log=.cache/test-mac.log
table=.cache/test-mac.md

# attempt runs a suite, and leaves its failure to the table.
attempt() {
	name=$1
	shift
	"$@" || echo "FAIL: $name ended with status $?"
}

case $part in
vms)
	driver=$PWD/.cache/vz.test
	CGO_ENABLED=1 go test -c -tags mac -o "$driver" ./pkg/internal/supervisor/hypervisor/vz
	codesign --force --sign - --entitlements entitlements.plist "$driver"
	{
		attempt "the driver's suite" "$driver" -test.v -test.timeout 30m
		attempt tests/mac go test -v -tags mac -count 1 -timeout 6h ./tests/mac
	} 2>&1 | tee "$log"
	;;
no-vms)
	# In a guest the agent is root, and prep hands its files to root.
	sudo true
	{
		attempt "the agent's suite" go test -v -tags mac -count 1 -exec sudo -run '^TestNativeAgent$' ./pkg/internal/guest/agent
		attempt "prep's suite" go test -v -tags mac -count 1 -run '^TestPrepOfADataVolume$' ./pkg/internal/macos
		attempt "file events" go test -v -count 1 ./pkg/internal/supervisor/folderwatch
		attempt tests/mac go test -v -tags mac -count 1 -run '^TestDoctor$' ./tests/mac
	} 2>&1 | tee "$log"
	;;
*)
	echo "usage: test-mac.sh vms|no-vms" >&2
	exit 2
	;;
esac

status=0
{
	echo "$(bin/mirage --version), macOS $(sw_vers -productVersion) ($(sw_vers -buildVersion)), $(sysctl -n machdep.cpu.brand_string)"
	echo
	awk -f scripts/test-table.awk "$log" || status=$?
} >"$table"
echo
cat "$table"
exit "$status"
