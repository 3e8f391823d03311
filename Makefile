PREFIX  ?= /usr/local
VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo dev)
GOOS    := $(shell go env GOOS)
GOARCH  := $(shell go env GOARCH)
BIN     ?= bin
BUILD   := go build -trimpath -ldflags '-s -w -X github.com/mirage/mirage/pkg/internal/programs.version=$(VERSION)'

# A Mac runs Linux and macOS guests of its own architecture; QEMU emulates the other one too.
ifeq ($(GOOS),darwin)
AGENTS ?= linux-arm64 darwin-arm64
SUPERVISOR_CGO := 1
else
AGENTS ?= linux-amd64 linux-arm64
SUPERVISOR_CGO := 0
endif
NATIVE := $(GOOS)-$(GOARCH)

.PHONY: build native install uninstall run setup test test-quick lint bench proto clean

build: native $(addprefix agent-,$(filter-out $(NATIVE),$(AGENTS)))

# Enough for guests of the host's own kind.
native:
	CGO_ENABLED=0 $(BUILD) -o $(BIN)/ ./cmd/mirage ./cmd/mirage-guest
	CGO_ENABLED=$(SUPERVISOR_CGO) $(BUILD) -o $(BIN)/ ./cmd/mirage-supervisor

agent-%:
	CGO_ENABLED=0 GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) $(BUILD) -o $(BIN)/mirage-guest-$* ./cmd/mirage-guest

install: build
	install -d "$(DESTDIR)$(PREFIX)/bin" "$(DESTDIR)$(PREFIX)/libexec/mirage"
	install -m 755 $(BIN)/mirage "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 $(BIN)/mirage-supervisor $(BIN)/mirage-guest* "$(DESTDIR)$(PREFIX)/libexec/mirage"

uninstall:
	rm -rf "$(DESTDIR)$(PREFIX)/bin/mirage" "$(DESTDIR)$(PREFIX)/libexec/mirage"

run: build
	scripts/setup.sh run
	MIRAGE_LOG_DIR="$(CURDIR)/logs" $(BIN)/mirage run --net none -- uname -a

clean:
	rm -rf bin dist

-include scripts/*.mk
