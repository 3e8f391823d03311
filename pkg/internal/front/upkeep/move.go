package upkeep

import (
	"context"
	"os"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/alias"
	"github.com/mirage/mirage/pkg/internal/front/autostart"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// moveTimeout bounds the wait for another front that is following the same move.
const moveTimeout = 10 * time.Minute

// FollowMove makes a home that has been moved or copied work in its new place.
func FollowMove(home store.Home) error {
	ctx, cancel := context.WithTimeout(context.Background(), moveTimeout)
	defer cancel()
	// Aliases and autostart entries name the home's path. Neither is worth the failure of an
	// unrelated command, and both can be set again.
	return home.AdaptToPlace(ctx, func(former string, moved bool) {
		rewriteAliases(home, moved)
		if moved {
			_ = autostart.Move(former, home.Dir)
		}
	})
}

func rewriteAliases(home store.Home, moved bool) {
	aliases := alias.In(home)
	info, err := os.Lstat(string(aliases))
	if err != nil {
		return
	}
	// In a copy, a folder that is a link is still shared with the original.
	if !moved && !info.IsDir() {
		return
	}
	if launcher, err := alias.Launcher(); err == nil {
		_ = aliases.Rewrite(launcher)
	}
}
