#!/bin/sh
# Runs the suites and the benchmark with hardware virtualization, and prints a table
# to paste into a bug report. `make test-kvm` calls it, and passes on:
#   SUITES    the folders of the suites to run, such as "tests/exec tests/bench"
#   RUN       a pattern for the tests in them, as for `go test -run`
#   PREBUILT  a folder that build-suites.sh has filled. Nothing is then installed or built.
set -eu
cd "$(dirname "$0")/.."

refuse() {
	echo "make test-kvm needs hardware virtualization, but $1. $2" >&2
	echo "\`make test\` runs the same suites under emulation." >&2
	exit 1
}

# The processor comes first: some sandboxes have a /dev/kvm that it cannot back.
case "$(uname -sm)" in
"Linux x86_64")
	grep -Eq '^flags.* (vmx|svm)( |$)' /proc/cpuinfo ||
		refuse "the processor shows neither vmx nor svm" \
			"Turn on virtualization in the firmware, or nested virtualization if this host is a VM."
	# tests/apple and tests/nested are left out, since they bring emulators of their own.
	all="pkg/internal/supervisor/hypervisor/qemu pkg/internal/front/fleet tests/boot tests/compat tests/core tests/crash
		tests/exec tests/files tests/images tests/install tests/mcp tests/model tests/mounts
		tests/network tests/safety tests/screen tests/snapshots tests/bench"
	purpose="test"
	;;
"Linux aarch64")
	# The other suites and the benchmark's baseline have fixtures for x86-64.
	all="tests/core tests/exec tests/model tests/snapshots"
	purpose=run
	;;
*)
	refuse "this host is $(uname -sm)" "On a Mac, run \`make test-mac\`."
	;;
esac
if [ ! -c /dev/kvm ] || ! (: <>/dev/kvm) 2>/dev/null; then
	refuse "/dev/kvm does not open" \
		"Load the kvm module, and join the group kvm. In a container, pass the device in."
fi

suites=${SUITES:-$all}
for suite in $suites; do
	[ -d "$suite" ] || { echo "There is no suite $suite. Name folders such as tests/core." >&2; exit 2; }
done
mkdir -p .cache
log=.cache/test-kvm.log
table=.cache/test-kvm.md
programs=${PREBUILT:-.cache/suites}
if [ -z "${PREBUILT:-}" ]; then
	scripts/setup.sh "$purpose"
	make build
	# shellcheck disable=SC2086 # The variable holds several words.
	scripts/build-suites.sh "$programs" $suites
fi
programs=$(cd "$programs" && pwd)

# Mirage falls back to emulation by itself, which here would pass for evidence.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
MIRAGE_HOME=$scratch MIRAGE_ACCEL=auto bin/mirage doctor >"$scratch/doctor" || true
if ! grep -q 'Linux guests .*qemu with kvm' "$scratch/doctor"; then
	cat "$scratch/doctor" >&2
	refuse "Mirage would not use it" "The checks above say why."
fi

for suite in $suites; do
	(cd "$suite" && MIRAGE_TEST_KVM=1 "$programs/$suite.test" \
		-test.v -test.run "${RUN:-}" -test.parallel 2 -test.timeout 60m) ||
		echo "FAIL: $suite ended with status $?"
done 2>&1 | tee "$log"

status=0
{
	echo "$(bin/mirage --version), Linux $(uname -rm)," \
		"$(qemu-system-"$(uname -m)" --version | head -n 1)," \
		"$(sed -n 's/^model name[^:]*: //p' /proc/cpuinfo | head -n 1)"
	echo
	awk -f scripts/test-table.awk "$log" || status=$?
	echo
	sed -n '/^Accelerator: /,$p' "$log" | grep -E '^(Accelerator: |\||$)' || true
} >"$table"
echo
cat "$table"
exit "$status"
