package httpserver

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

const (
	tokenVariable    = "MIRAGE_MCP_TOKEN"
	minTokenLength   = 16
	maxTokenFileSize = 64 << 10
)

// OwnToken returns the HTTP server's own bearer token, whose holder gets the given profile.
// It comes from the environment, or else from a file, whose path is then passed to onFile.
//
// A missing file is made, unless the settings let callers in by other tokens. In that case
// the server needs no token of its own, and the result is nil.
func OwnToken(profile string, onFile func(path string)) (*config.Token, error) {
	home, err := store.Open()
	if err != nil {
		return nil, err
	}
	settings, err := config.Load(home)
	if err != nil {
		return nil, err
	}
	path := home.ServerTokenFile()
	token := os.Getenv(tokenVariable)
	_ = os.Unsetenv(tokenVariable) // no child needs it
	if token == "" {
		stored, err := textfile.ReadFile(path, maxTokenFileSize)
		if errors.Is(err, fs.ErrNotExist) {
			if len(settings.HTTP.Tokens) > 0 || settings.HTTP.JWT.Accepted() {
				return nil, nil
			}
			stored = []byte(bearer.NewToken() + "\n")
			err = hostfs.WriteFile(path, stored)
		}
		if err != nil {
			return nil, err
		}
		token = string(stored)
		onFile(path)
	}
	token = strings.TrimSpace(token)
	if len(token) < minTokenLength {
		return nil, errdefs.New(api.CodeInvalidArgument,
			"the bearer token has fewer than %d characters", minTokenLength).
			WithHint("Use a longer one, or unset %s and remove %s to have one made.",
				tokenVariable, path)
	}
	return &config.Token{SHA256: bearer.Hash(token), Profile: profile}, nil
}
