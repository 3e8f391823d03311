package bearer

import (
	"path/filepath"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/internal/config"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/op"
)

const ownFormat = 1

// ownRecord stands in for the settings' entry, which OwnToken does not have.
type ownRecord struct {
	Format  int    `json:"format"`
	SHA256  string `json:"sha256,omitempty"`
	Profile string `json:"profile,omitempty"`
}

func ownPath(home string) string { return filepath.Join(home, "server-token.json") }

// NoteOwn records the token that a starting server accepts as OwnToken, or nil for
// none. It replaces that of the server before.
func NoteOwn(home string, token *config.Token) error {
	record := ownRecord{Format: ownFormat}
	if token != nil {
		record.SHA256, record.Profile = token.SHA256, token.Profile
	}
	return hostfs.WriteJSON(ownPath(home), record)
}

// Recheck is for what outlives its request. It refuses a caller whose token has
// since expired, or been deleted, replaced or given another profile.
func Recheck(home string, client op.Client) error {
	name, static := strings.CutPrefix(client.Name, staticPrefix)
	if !static && !strings.HasPrefix(client.Name, jwtPrefix) {
		return nil
	}
	settings, err := config.Load(home)
	if err != nil {
		return err
	}
	var holds bool
	switch {
	case !static:
		holds = settings.HTTP.JWT.Accepted() && time.Now().Unix() < client.Token.Expires
	case name == OwnToken:
		own, err := hostfs.ReadJSON[ownRecord](ownPath(home), ownFormat)
		holds = err == nil && standsFor(&config.Token{SHA256: own.SHA256, Profile: own.Profile}, client)
	default:
		holds = standsFor(settings.HTTP.Tokens[name], client)
	}
	if !holds {
		return refuse("it has expired or been revoked")
	}
	return nil
}

func standsFor(known *config.Token, client op.Client) bool {
	return known != nil && known.Profile == client.Profile && strings.EqualFold(known.SHA256, client.Token.SHA256)
}
