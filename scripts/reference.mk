.PHONY: generate

# Rewrites docs/reference. A test fails while it is stale.
generate:
	go run ./pkg/internal/front/reference
