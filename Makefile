PREFIX  ?= /usr/local
VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo dev)
# Go may be missing where `make test-kvm` runs prebuilt suites.
GOOS    := $(shell go env GOOS 2>/dev/null)
GOARCH  := $(shell go env GOARCH 2>/dev/null)
BIN     ?= bin
DIST    ?= dist
# The compiler and the linters otherwise spend much of their time collecting garbage.
LESS_GC := GOGC=400
BUILD   := $(LESS_GC) go build -ldflags '-s -w -X github.com/mirage/mirage/pkg/internal/programs.version=$(VERSION)'
TOOLS   := $(CURDIR)/.cache/tools/bin

export PATH := $(PATH):$(TOOLS):/usr/sbin:/sbin
# One build cache for the programs, the tests and the linters.
export CGO_ENABLED := 0
export GOFLAGS := $(shell go env GOFLAGS 2>/dev/null) -trimpath
# With -trimpath every checkout has the same cache keys, but a cached finding names one checkout's files.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/lint
# Tests emulate their guests unless this is set, which only scripts/test-kvm.sh may do.
unexport MIRAGE_TEST_KVM

# A Mac runs Linux guests of its own architecture, and on Apple Silicon macOS guests.
# QEMU emulates the other architecture too.
ifeq ($(GOOS),darwin)
AGENTS ?= linux-$(GOARCH) $(filter darwin-arm64,darwin-$(GOARCH))
SUPERVISOR_CGO := 1
else
AGENTS ?= linux-amd64 linux-arm64
SUPERVISOR_CGO := 0
endif
NATIVE := $(GOOS)-$(GOARCH)

.PHONY: build native man install uninstall dist vulncheck run setup test test-race test-quick test-fleet test-kvm lint bench soak fuzz proto clean

build: native $(addprefix agent-,$(filter-out $(NATIVE),$(AGENTS)))

# Enough for guests of the host's own kind.
native:
	$(BUILD) -o $(BIN)/ ./cmd/mirage ./cmd/mirage-guest
	CGO_ENABLED=$(SUPERVISOR_CGO) $(BUILD) -o $(BIN)/ ./cmd/mirage-supervisor

agent-%:
	GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) $(BUILD) -o $(BIN)/mirage-guest-$* ./cmd/mirage-guest

man:
	mkdir -p $(BIN)/man
	go run ./pkg/internal/front/cli/manpages $(BIN)/man

install: build man
	scripts/install.sh $(BIN) "$(DESTDIR)$(PREFIX:~/%=$(HOME)/%)"

uninstall:
	cd "$(DESTDIR)$(PREFIX:~/%=$(HOME)/%)" && rm -rf bin/mirage libexec/mirage share/doc/mirage-vm share/man/man1/mirage.1 share/man/man1/mirage-*.1 \
		share/bash-completion/completions/mirage share/zsh/site-functions/_mirage share/fish/vendor_completions.d/mirage.fish

dist: build man
	scripts/dist.sh $(VERSION) $(BIN) $(DIST)

vulncheck:
	scripts/vulncheck.sh

run: build
	scripts/setup.sh run
	MIRAGE_LOG_DIR="$(CURDIR)/logs" $(BIN)/mirage run --net none -- uname -a

setup:
	scripts/setup.sh test

# The packages that test the front and the supervisor on the fake driver.
ON_FAKE := $(addprefix ./pkg/internal/,supervisor/hypervisor/fake front/machine front/images front/prep front/sftpserver \
	front/guestnet front/sshserver \
	front/warm front/export front/services front/ops front/access/policy state/store proto/control)
# All others. The fleet's tests spend long waiting, so they come first and overlap with the rest.
NOT_ON_FAKE = $(filter-out $(shell go list $(ON_FAKE)),$(shell go list ./pkg/internal/front/fleet ./tests/... ./pkg/... ./cmd/...))
# `make lint` has vetted the code. The tests themselves run with Go's usual collector.
TEST := $(LESS_GC) go test -count=1 -vet=off -exec 'env -u GOGC'

# Three packages at a time: an emulated guest takes a whole core, but one of them is usually waiting.
test: setup build test-race
	$(TEST) -p 3 -parallel 2 -timeout 25m $(NOT_ON_FAKE)

# The race detector needs cgo.
test-race: setup
	CGO_ENABLED=1 $(TEST) -race $(ON_FAKE)

# All of the front but the fleet, whose tests need Nomad and QEMU, and the workspace's own
# packages, whose tests run Git thousands of times. The two packages that wait for real
# time-outs come first, so that they overlap with the rest.
QUICK = $(filter-out %/fleet %/workspace %/gitbridge,$(shell go list $(addprefix ./pkg/internal/,front/job front/machine front/... state/store) ./tests/layout))

test-quick: native
	@$(TEST) -p 4 $(QUICK)
	@$(TEST) -run 'TestToolDesign|TestDefaultListFitsItsBudget' ./tests/mcp

test-fleet: setup build
	go test -count=1 -v ./pkg/internal/front/fleet

# It has no prerequisites, so that a host without KVM is refused before anything is installed.
test-kvm:
	SUITES='$(SUITES)' RUN='$(value RUN)' PREBUILT='$(PREBUILT)' scripts/test-kvm.sh

lint: setup check-darwin
	$(LESS_GC) golangci-lint run
	actionlint
	$(LESS_GC) GOOS=linux go vet -tags bench,soak ./...

bench: setup build
	go test -count=1 -tags bench -timeout 60m -run '$(BENCH)' -v ./tests/bench

soak: setup build
	go test -count=1 -tags soak -timeout 120m -v ./tests/soak
	go test -count=1 -timeout 120m ./tests/model -histories 12 -rounds 12
	go test -count=1 -timeout 60m ./tests/mounts -run TestMounts/random -histories 20 -rounds 40
	go test -count=1 -tags soak -run TheModelFinds ./tests/compat
	go test -count=1 -tags soak -timeout 60m -v -run TestMakeTestKVM ./tests/nested
	go test -count=1 -tags soak -timeout 60m -p 1 -run 'TestFastSaves(UnderKVM|OfOtherMachines)' ./tests/nested ./tests/snapshots
	go test -count=1 -tags soak -timeout 30m -run TestTheIntelRunnersSuite ./tests/apple
	go test -count=1 -timeout 60m ./tests/crash -every-step

fuzz:
	scripts/fuzz.sh $(FUZZTIME)

# Needs protoc: Debian's protobuf-compiler, or Homebrew's protobuf.
proto:
	GOBIN="$(TOOLS)" go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
	GOBIN="$(TOOLS)" go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
	cd pkg/internal/proto/control/controlpb && protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. control.proto
	cd pkg/internal/proto/callpb && protoc --go_out=paths=source_relative:. --go-grpc_out=paths=source_relative:. call.proto

clean:
	rm -rf bin dist

-include scripts/*.mk
