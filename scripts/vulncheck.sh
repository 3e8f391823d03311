#!/usr/bin/env bash
# Checks the dependencies for known vulnerabilities, where the database can be reached.
set -euo pipefail
database=${GOVULNDB:-https://vuln.go.dev}
if ! curl -fsS --max-time 10 -o /dev/null "$database/index/db.json" 2>/dev/null; then
  echo "govulncheck did not run: $database cannot be reached."
  exit 0
fi
go run golang.org/x/vuln/cmd/govulncheck@v1.10.0 -db "$database" ./cmd/...
