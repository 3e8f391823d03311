package bearer

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/internal/config"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/op"
)

const passFormat = 1

// Pass identifies an accepted token, so that what outlives its request can still
// end with it. A caller that needs no token has the zero Pass.
type Pass struct {
	SHA256 string `json:"sha256"`
	// Expires is in Unix seconds, and zero for a static token.
	Expires int64 `json:"expires,omitempty"`
}

// Passes keeps the pass that each caller last showed. The process that runs a call
// is not the one that saw its token.
type Passes struct{ home string }

type passRecord struct {
	Format int `json:"format"`
	Pass
}

// PassesIn returns the passes of a Mirage home.
func PassesIn(home string) Passes { return Passes{home} }

func (p Passes) path(caller string) string {
	return filepath.Join(p.home, "passes", Hash(caller)+".json")
}

// Latest returns the pass that the caller last showed.
func (p Passes) Latest(client op.Client) Pass {
	record, _ := hostfs.ReadJSON[passRecord](p.path(client.Name), passFormat) // Check refuses a missing one
	return record.Pass
}

// Note records the pass that the caller has just shown.
func (p Passes) Note(client op.Client, pass Pass) error {
	if p.Latest(client) == pass {
		return nil
	}
	path := p.path(client.Name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return hostfs.WriteJSON(path, passRecord{passFormat, pass})
}

// NoteOwn records the token that a starting server accepts as OwnToken, or nil for
// none. It replaces that of the server before.
func (p Passes) NoteOwn(token *config.Token) error {
	var pass Pass
	if token != nil {
		pass.SHA256 = token.SHA256
	}
	return p.Note(op.Client{Name: staticPrefix + OwnToken}, pass)
}

// Check refuses a pass whose token has expired, or has been deleted, replaced or
// given another profile.
func (p Passes) Check(client op.Client, pass Pass) error {
	name, static := strings.CutPrefix(client.Name, staticPrefix)
	if !static && !strings.HasPrefix(client.Name, jwtPrefix) {
		return nil
	}
	settings, err := config.Load(p.home)
	if err != nil {
		return err
	}
	var holds bool
	switch known := settings.HTTP.Tokens[name]; {
	case !static:
		holds = settings.HTTP.JWT.Accepted() && time.Now().Unix() < pass.Expires
	case name == OwnToken:
		holds = pass != Pass{} && pass == p.Latest(client)
	default:
		holds = known != nil && known.Profile == client.Profile && strings.EqualFold(known.SHA256, pass.SHA256)
	}
	if !holds {
		return refuse("it has expired or been revoked")
	}
	return nil
}
