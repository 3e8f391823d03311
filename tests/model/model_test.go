package model_test

import (
	"flag"
	"fmt"
	"testing"

	"github.com/mirage/mirage/tests/model"
	"github.com/mirage/mirage/tests/rig"
)

var (
	firstSeed = flag.Uint64("seed", model.DefaultSeed, "the seed of the first history")
	histories = flag.Uint64("histories", 1, "how many histories to play")
	rounds    = flag.Int("rounds", model.DefaultRounds, "how often each history goes through all actions")
)

func TestRandomHistories(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*histories; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			home := rig.New(t)
			taken, err := model.Play(t, home, seed, *rounds)
			if err != nil {
				t.Fatalf("%v\nRepeat it with: go test ./tests/model -seed %d -rounds %d", err, seed, *rounds)
			}
			for _, action := range model.Actions() {
				if taken[action] == 0 {
					t.Errorf("the history never came to %s", action)
				}
			}
			home.AssertEmpty()
		})
	}
}
