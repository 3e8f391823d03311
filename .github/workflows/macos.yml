# GitHub's Intel runners can boot Linux guests. Its Apple Silicon runners cannot start
# a VM, so macOS guests, saved memory and Rosetta need `make test-mac` on a physical Mac.
name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: Linux guests on Intel
            runner: macos-15-intel
            arch: amd64
            target: test-mac
          - name: The agent and prep on Apple Silicon
            runner: macos-15
            arch: arm64
            target: test-mac-no-vms
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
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
      - name: Pack the programs
        run: tar -czf mirage-darwin-${{ matrix.arch }}.tar.gz -C bin .
      - uses: actions/upload-artifact@v4
        with:
          name: mirage-darwin-${{ matrix.arch }}
          path: mirage-darwin-${{ matrix.arch }}.tar.gz
      - name: Vet against the real SDK
        run: go vet -tags mac ./...
      - name: Run the unit tests
        run: >-
          go test ./pkg/internal/hostfs ./pkg/internal/supervisor/hypervisor/vz/plan
          ./pkg/internal/macos/... ./pkg/internal/screen/macagent
      - run: make ${{ matrix.target }}
        if: ${{ !cancelled() }}
      - name: Show the table
        if: ${{ !cancelled() }}
        run: cat .cache/test-mac.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: test-mac-${{ matrix.arch }}
          path: |
            .cache/test-mac.*
            .cache/*.png
          include-hidden-files: true
