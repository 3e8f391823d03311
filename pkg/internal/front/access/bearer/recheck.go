package bearer

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

const ownFormat = 1

// ownRecord stores the hash and profile of the server's own token, which has no entry in the settings.
type ownRecord struct {
	Format  int    `json:"format"`
	SHA256  string `json:"sha256,omitempty"`
	Profile string `json:"profile,omitempty"`
}

// RecordServerToken records the token that a starting server accepts as its own, or nil for
// none. It replaces that of the server before.
func RecordServerToken(home store.Home, token *config.Token) error {
	record := ownRecord{Format: ownFormat}
	if token != nil {
		record.SHA256 = token.SHA256
		record.Profile = token.Profile
	}
	return hostfs.WriteJSON(home.ServerTokenHashFile(), record)
}

// Recheck is for access that outlives its request, such as an open viewer page. It refuses
// a caller whose token has since expired, or been deleted, replaced or given another
// profile, or is a JWT that the settings may no longer accept.
func Recheck(home store.Home, client op.Client) error {
	name, isStatic := strings.CutPrefix(client.Name, staticPrefix)
	if !isStatic && !strings.HasPrefix(client.Name, jwtPrefix) {
		return nil
	}
	settings, err := config.Load(home)
	if err != nil {
		return err
	}
	var valid bool
	switch {
	case !isStatic:
		valid = isJWTStillValid(settings.HTTP.JWT, client)
	case name == ServerTokenName:
		own, err := hostfs.ReadJSON[ownRecord](home.ServerTokenHashFile(), ownFormat)
		valid = err == nil && standsFor(&config.Token{SHA256: own.SHA256, Profile: own.Profile}, client)
	default:
		valid = standsFor(settings.HTTP.Tokens[name], client)
	}
	if !valid {
		return refuse("it has expired or been revoked")
	}
	return nil
}

// CheckRevoked is Recheck for a call that is under way, and refuses only a named token. A JWT
// expires in the ordinary course of a long call, and a server keeps its own token until it ends.
func CheckRevoked(home store.Home, client op.Client) error {
	name, isStatic := strings.CutPrefix(client.Name, staticPrefix)
	if !isStatic || name == ServerTokenName {
		return nil
	}
	// Settings that cannot be read just now revoke nothing.
	if err := Recheck(home, client); errdefs.Is(err, api.CodeDenied) {
		return err
	}
	return nil
}

func isJWTStillValid(settings config.JWT, client op.Client) bool {
	if time.Now().Unix() >= client.Token.Expires {
		return false
	}
	// Only the subject is kept of a token's claims, so it cannot be judged by other
	// settings than those that accepted it.
	if client.Token.Settings != hashSettings(settings) {
		return false
	}
	subject := strings.TrimPrefix(client.Name, jwtPrefix)
	return checkCallers(settings) == nil && acceptsSubject(settings, subject)
}

// hashSettings leaves out the subjects, so that adding or removing one caller does
// not close the viewer pages of the others.
func hashSettings(settings config.JWT) string {
	settings.Subjects = nil
	text, _ := json.Marshal(settings) // strings and maps of them cannot fail
	return Hash(string(text))
}

// standsFor reports whether known is the static token that client presented, with the same profile.
func standsFor(known *config.Token, client op.Client) bool {
	if known == nil {
		return false
	}
	return known.Profile == client.Profile && strings.EqualFold(known.SHA256, client.Token.SHA256)
}
