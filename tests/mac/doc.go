// Package mac tests Mirage on a real Apple Silicon Mac. `make test-mac` runs it.
package mac
