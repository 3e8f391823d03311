#!/usr/bin/env bash
# Installs what is missing for `run` (Mirage itself) or for `test`, and says so first.
set -euo pipefail
cd "$(dirname "$0")/.."
purpose=${1:?usage: setup.sh run|test}

# A Mac has its hypervisor built in, and `make test-mac` needs nothing more.
[ "$(uname -s)" = Darwin ] && exit 0

case "$(uname -m)" in
  aarch64) qemu=qemu-system-aarch64 packages=(qemu-system-arm qemu-efi-aarch64) ;;
  *) qemu=qemu-system-x86_64 packages=(qemu-system-x86 ovmf) ;;
esac
packages+=(qemu-utils)

if ! command -v apt-get >/dev/null; then
  if [ "$purpose" = test ]; then
    echo "The tests build their guests from Debian's packages, so they need a host with apt." >&2
    exit 1
  elif ! command -v "$qemu" >/dev/null && command -v brew >/dev/null; then
    echo "Installing with brew: qemu"
    brew install qemu
  fi
  exit 0 # if QEMU is still missing, mirage says how to get it
fi

[ "$purpose" = test ] && mapfile -t -O "${#packages[@]}" packages < <(grep -v -e '^#' -e '^$' scripts/packages.txt)
missing=()
for package in "${packages[@]}"; do
  [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
done
if [ ${#missing[@]} -gt 0 ]; then
  echo "Installing with apt: ${missing[*]}"
  sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  # One unreachable third-party source should not stop packages from the others.
  "${sudo[@]}" apt-get update -qq || true
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
fi
[ "$purpose" = test ] || exit 0

# Programs that Debian lacks come from conda-forge, into the checkout.
tools=.cache/tools
needed=()
for program in golangci-lint actionlint nomad; do
  [ -x "$tools/bin/$program" ] || command -v "$program" >/dev/null || needed+=("$program")
done
export PATH=$PWD/$tools/bin:$PATH
node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' 2>/dev/null || needed+=(nodejs=22)
if [ ${#needed[@]} -gt 0 ]; then
  if ! command -v micromamba >/dev/null; then
    echo "The tests need ${needed[*]}. Put them on PATH, or install micromamba and run this again." >&2
    exit 1
  fi
  echo "Installing from conda-forge into $tools: ${needed[*]}"
  verb=create
  [ -d "$tools" ] && verb=install
  micromamba "$verb" -q -y -p "$PWD/$tools" -c conda-forge "${needed[@]}"
fi

for lock in tests/*/package-lock.json; do
  suite=$(dirname "$lock")
  if [ ! "$suite/node_modules/.package-lock.json" -nt "$lock" ]; then
    echo "Installing with npm into $suite: the clients that it runs"
    (cd "$suite" && npm ci --loglevel=error)
  fi
done
