#!/usr/bin/env bash
# Runs every fuzz target in turn, each for the given time.
set -euo pipefail
cd "$(dirname "$0")/.."
git grep -oE '^func Fuzz\w+' -- '*_test.go' | while IFS=': ' read -r file _ target; do
  echo "$target in $(dirname "$file")"
  output=$(go test -run '^$' -fuzz "^$target\$" -fuzztime "${1:-10s}" "./$(dirname "$file")" 2>&1) && continue
  # Go sometimes reports the end of the time itself as a failure, with no input to blame.
  if grep -qx '    context deadline exceeded' <<<"$output" && ! grep -q 'Failing input' <<<"$output"; then
    continue
  fi
  grep -v '^fuzz: ' <<<"$output"
  exit 1
done
