package e2b

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/httpserver"
)

const filesPath = "/files"

// isSignedURL matches the addresses of uploadUrl and downloadUrl.
func isSignedURL(r *http.Request) bool { return r.URL.Path == filesPath }

// serveSignedURL tries the token of each sandbox, since such an address names none.
func (s *Server) serveSignedURL(w http.ResponseWriter, r *http.Request, guard *httpserver.Guard) {
	query := r.URL.Query()
	records := s.sandboxes.all()
	signer := slices.IndexFunc(records, func(record sandbox) bool {
		return isSameSecret(query.Get("signature"), signature(r.Method, query, record.AccessToken))
	})
	switch {
	case signer < 0:
		guard.Refuse(errdefs.New(api.CodeDenied, "invalid signature").
			WithHint("Make the address with uploadUrl or downloadUrl, for a sandbox that still exists."))
	case hasExpired(query):
		// E2B's own tests expect exactly this body.
		body := envd.ErrorBody{Code: http.StatusUnauthorized, Message: "signature is already expired"}
		envd.WriteJSON(w, body.Code, body)
	default:
		// The signature covers the user in the query, and no other.
		r.Header.Del("Authorization")
		s.serveEnvd(w, r, guard, records[signer])
	}
}

const expiryParameter = "signature_expiration"

// signature returns what the SDKs compute for a request.
func signature(method string, query url.Values, accessToken string) string {
	operation := "write"
	if method == http.MethodGet || method == http.MethodHead {
		operation = "read"
	}
	parts := []string{query.Get("path"), operation, query.Get("username"), accessToken}
	if query.Has(expiryParameter) {
		parts = append(parts, query.Get(expiryParameter))
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}

func hasExpired(query url.Values) bool {
	if !query.Has(expiryParameter) {
		return false
	}
	expires, err := strconv.ParseInt(query.Get(expiryParameter), 10, 64)
	return err != nil || time.Now().Unix() > expires
}
