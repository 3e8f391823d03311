# The suites and the benchmark with hardware virtualization, which GitHub's Linux
# runners offer. The tests build their guests from Debian's packages, so they run
# in a Debian container. It is privileged for KVM, FUSE and network namespaces.
name: Linux with KVM

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test-kvm:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      image: debian:12
      # An init reaps the detached supervisors. The volume keeps VMs off overlayfs.
      options: --privileged --init --volume /tmp
    steps:
      - name: Install what the next steps need
        run: |
          apt-get update
          apt-get install -y --no-install-recommends bzip2 ca-certificates curl git make procps
          git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # tests/compat builds earlier releases
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: make test-kvm
      - name: Show the table
        if: ${{ !cancelled() }}
        run: cat .cache/test-kvm.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: test-kvm
          path: .cache/test-kvm.*
          include-hidden-files: true
