#!/usr/bin/env bash
# Runs every fuzz target in turn, each for the given time.
set -euo pipefail
cd "$(dirname "$0")/.."
git grep -oE '^func Fuzz\w+' -- '*_test.go' | while IFS=': ' read -r file _ target; do
  echo "$target in $(dirname "$file")"
  go test -run '^$' -fuzz "^$target\$" -fuzztime "${1:-10s}" "./$(dirname "$file")" | tail -n 20 | grep -v '^fuzz: '
done
