// Package mac tests Mirage on a real Mac of either kind. `make test-mac` runs it.
package mac
