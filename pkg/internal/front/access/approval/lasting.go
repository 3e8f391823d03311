package approval

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// lastingGrant is an approval that holds for all of a caller's later calls. Its key
// names a version of what was granted, so it lapses when that changes.
type lastingGrant struct {
	Format  int       `json:"format"`
	Caller  string    `json:"caller"`
	Granted time.Time `json:"granted"`
}

func (s Store) lastingPath(caller, key string) string {
	hash := sha256.Sum256([]byte(caller + "\x00" + key))
	return filepath.Join(s.dir, "lasting", fmt.Sprintf("%x.json", hash))
}

// Ungranted returns the risks that no lasting grant covers for a caller.
func (s Store) Ungranted(client op.Client, risks []op.Risk) []op.Risk {
	return slices.DeleteFunc(slices.Clone(risks), func(risk op.Risk) bool {
		if risk.Lasting == "" {
			return false
		}
		_, err := hostfs.ReadJSON[lastingGrant](s.lastingPath(client.Owner(), risk.Lasting), format)
		return err == nil
	})
}

func (s Store) grantLasting(request Request) error {
	for _, key := range request.Lasting {
		path := s.lastingPath(request.Caller, key)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		grant := lastingGrant{Format: format, Caller: request.Caller, Granted: s.now().UTC()}
		if err := hostfs.WriteJSON(path, grant); err != nil {
			return err
		}
	}
	return nil
}
