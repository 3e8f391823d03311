package machine

import (
	"context"
	"os"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/alias"
	"github.com/mirage/mirage/pkg/internal/front/autostart"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// arrivalTimeout bounds the wait for another front that is doing the same.
const arrivalTimeout = 10 * time.Minute

// arrive makes a home that has been moved or copied work in its new place.
func arrive(home store.Home) error {
	ctx, cancel := context.WithTimeout(context.Background(), arrivalTimeout)
	defer cancel()
	// Neither of these is worth the failure of an unrelated command, and both can be set again.
	return home.Arrive(ctx, func(former string, moved bool) {
		aliases := alias.In(home)
		// A folder that is a link is shared with the original of a copy.
		info, err := os.Lstat(string(aliases))
		if err == nil && (info.IsDir() || moved) {
			if launcher, err := alias.Launcher(); err == nil {
				_ = aliases.Rewrite(launcher)
			}
		}
		if moved {
			_ = autostart.Move(former, home.Dir)
		}
	})
}
