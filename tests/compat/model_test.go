//go:build soak

package compat_test

import (
	"errors"
	"testing"

	"github.com/mirage/mirage/tests/model"
)

// The first release lost writes and jobs where two features met. A model that no longer
// notices that has stopped checking anything.
func TestTheModelFindsTheFaultsOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	old, _ := releases[0].homes(t)
	_, err := model.Play(t, old, model.DefaultSeed, model.DefaultRounds)
	mismatch, found := errors.AsType[*model.Mismatch](err)
	if !found {
		t.Fatalf("want a mismatch with the model, got %v", err)
	}
	t.Log(mismatch)
}
