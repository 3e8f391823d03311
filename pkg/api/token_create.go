package api

// TokenCreate makes a bearer token for the HTTP server.
const TokenCreate Operation[TokenArgs, TokenResult] = "token_create"

// TokenArgs describe a new bearer token.
type TokenArgs struct {
	Name    string `json:"name" desc:"Use letters, digits, dashes and underscores." pattern:"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$" holds:"text"`
	Profile string `json:"profile" holds:"text"`
	E2B     bool   `json:"e2b,omitempty" desc:"Give it the form of an E2B key."`
}

// TokenResult holds the only copy of a new token.
type TokenResult struct {
	TokenArgs
	Token string `json:"token"`
}
