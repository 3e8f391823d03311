# What concerns a Mac. docs/platforms.md says what each check covers.
.PHONY: sign check-darwin test-mac test-mac-no-vms

ifeq ($(GOOS),darwin)
build: sign
endif

# Without its entitlement the supervisor cannot make a VM. Ad hoc is enough.
sign: native
	codesign --force --sign - --entitlements entitlements.plist $(BIN)/mirage-supervisor

check-darwin:
	$(LESS_GC) scripts/check-darwin.sh

test-mac: build
	scripts/test-mac.sh vms

test-mac-no-vms: build
	scripts/test-mac.sh no-vms
