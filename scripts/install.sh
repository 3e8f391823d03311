#!/usr/bin/env bash
# Lays the built programs out under a prefix, with completions and manual pages.
set -euo pipefail
bin=${1:?usage: install.sh BIN PREFIX} prefix=$2
share=$prefix/share

mkdir -p "$prefix/bin" "$prefix/libexec/mirage" "$share/man/man1" "$share/doc/mirage-vm" \
  "$share/bash-completion/completions" "$share/zsh/site-functions" "$share/fish/vendor_completions.d"
install -m 755 "$bin/mirage" "$prefix/bin"
install -m 755 "$bin/mirage-supervisor" "$bin"/mirage-guest* "$prefix/libexec/mirage"
install -m 644 LICENSE README.md "$share/doc/mirage-vm"
"$bin/mirage" completion bash > "$share/bash-completion/completions/mirage"
"$bin/mirage" completion zsh > "$share/zsh/site-functions/_mirage"
"$bin/mirage" completion fish > "$share/fish/vendor_completions.d/mirage.fish"
cp "$bin"/man/*.1 "$share/man/man1"
