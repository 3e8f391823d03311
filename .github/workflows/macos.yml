# GitHub's Apple Silicon runners are VMs themselves and cannot run one. They can
# build against the real SDK and sign; `make test-mac` needs a physical Mac.
name: macOS

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  build:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - name: Build and sign
        run: make build
      - name: Check the entitlement
        run: |
          codesign --verify --strict bin/mirage-supervisor
          codesign --display --entitlements - bin/mirage-supervisor | grep com.apple.security.virtualization
      - name: Vet against the real SDK
        run: go vet -tags mac ./...
      - name: Test what needs no VM
        run: >-
          go test ./pkg/internal/hostfs ./pkg/internal/hypervisor/vz/plan
          ./pkg/internal/macos/... ./pkg/internal/screen/macagent
      - name: Pack the programs
        run: tar -czf mirage-darwin-arm64.tar.gz -C bin .
      - uses: actions/upload-artifact@v4
        with:
          name: mirage-darwin-arm64
          path: mirage-darwin-arm64.tar.gz
