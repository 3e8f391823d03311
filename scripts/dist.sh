#!/usr/bin/env bash
# Packs the programs that `make build` made for this host into a folder: an archive, an MCP bundle,
# a Homebrew formula and, where dpkg-deb exists, a .deb. `make dist` calls it.
set -euo pipefail
cd "$(dirname "$0")/.."
version=${1:?usage: dist.sh VERSION BIN FOLDER} bin=$2
out=$(mkdir -p "$3" && cd "$3" && pwd)
os=$(go env GOOS) arch=$(go env GOARCH)

# Packages need a version that begins with a digit.
case $version in
  v[0-9]*) number=${version#v} ;;
  *) number=0.0.0-$version ;;
esac
name=mirage-$number-$os-$arch
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022

tree=$work/$name
scripts/install.sh "$bin" "$tree"
tar -C "$work" -czf "$out/$name.tar.gz" "$name"

fill() {
  sed -e "s|@VERSION@|$number|g" -e "s|@OS@|$os|g" -e "s|@ARCH@|$arch|g" -e "s|@COMMIT@|$(git rev-parse HEAD)|g" "$@"
}
fill packaging/mirage.rb > "$out/mirage.rb"

mkdir "$work/bundle"
cp -R "$tree/bin" "$tree/libexec" packaging/launch.sh LICENSE "$work/bundle"
fill packaging/manifest.json > "$work/bundle/manifest.json"
rm -f "$out/$name.mcpb"
(cd "$work/bundle" && zip -qr -1 "$out/$name.mcpb" .)

if [ "$os" = linux ] && command -v dpkg-deb >/dev/null; then
  mkdir -p "$work/deb/DEBIAN"
  mv "$tree" "$work/deb/usr"
  mv "$work/deb/usr/share/zsh/site-functions" "$work/deb/usr/share/zsh/vendor-completions"
  gzip -9n "$work"/deb/usr/share/man/man1/*
  case $arch in
    arm64) qemu=qemu-system-arm firmware=qemu-efi-aarch64 ;;
    *) qemu=qemu-system-x86 firmware=ovmf ;;
  esac
  fill -e "s|@QEMU@|$qemu|" -e "s|@FIRMWARE@|$firmware|" packaging/control > "$work/deb/DEBIAN/control"
  dpkg-deb --root-owner-group -Zgzip --build "$work/deb" "$out/mirage-vm_${number}_$arch.deb" >/dev/null
fi
ls "$out"
