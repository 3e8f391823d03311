package client

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/mirage/mirage/pkg/api"
)

// Options say which Mirage a client uses. The zero value means the one that is installed on this
// machine, with all the rights of its command line.
type Options struct {
	// URL is the address of a server, such as https://vms.example.com:8765.
	// Without one, the client starts `mirage serve --stdio` as a child process.
	URL string
	// Token is the server's bearer token or a JWT. It decides what the client may do there.
	Token string
	// TokenFile, if set, holds the token instead. It is read for each call, so that another
	// program can replace a token before it expires.
	TokenFile string
	// HTTPClient reaches the server. The default is [http.DefaultClient].
	// Its Timeout, if it has one, also ends long commands and temporary VMs.
	HTTPClient *http.Client

	// Program is the mirage to start when there is no URL. The default is the one on PATH.
	Program string
	// Profile, such as sandbox, limits that program to what an agent with this profile may do.
	Profile string
	// Env is added to that program's environment, as in MIRAGE_HOME=/tmp/vms.
	Env []string
}

// FromEnv returns the options that the variables MIRAGE_URL, MIRAGE_TOKEN and MIRAGE_TOKEN_FILE give.
// Without those it chooses this machine, so one program runs both ways.
func FromEnv() Options {
	return Options{
		URL:       os.Getenv("MIRAGE_URL"),
		Token:     os.Getenv("MIRAGE_TOKEN"),
		TokenFile: os.Getenv("MIRAGE_TOKEN_FILE"),
	}
}

// Client is a connection to Mirage. Many goroutines may use it at once.
type Client struct {
	url              string
	token, tokenFile string
	http             *http.Client
	// child is nil for a server.
	child *child

	// life ends with Close, and takes the calls under way with it.
	life context.Context
	end  context.CancelFunc
}

// Open returns a client, which the caller closes. ctx limits only the opening.
// A server is not contacted until the first call.
func Open(ctx context.Context, options Options) (*Client, error) {
	c := &Client{
		url:       strings.TrimRight(options.URL, "/"),
		token:     options.Token,
		tokenFile: options.TokenFile,
		http:      options.HTTPClient,
	}
	if options.URL == "" {
		started, err := startChild(ctx, options)
		if err != nil {
			return nil, err
		}
		c = &Client{url: childURL, http: &http.Client{Transport: started.connection}, child: started}
	} else if err := checkServerOptions(options); err != nil {
		return nil, err
	}
	if c.http == nil {
		c.http = http.DefaultClient
	}
	c.life, c.end = context.WithCancel(context.Background())
	return c, nil
}

func checkServerOptions(options Options) error {
	address, err := url.Parse(options.URL)
	if err != nil || address.Host == "" || (address.Scheme != "http" && address.Scheme != "https") {
		return api.NewError(api.CodeInvalidArgument, "the server's address is not an HTTP URL").
			WithHint("Give one such as http://127.0.0.1:8765.")
	}
	// Ignoring it would give the caller more rights than it has asked for.
	if options.Profile != "" {
		return api.NewError(api.CodeInvalidArgument, "a server's client cannot choose its profile").
			WithHint("Use a token from `mirage mcp token NAME --profile %s`.", options.Profile)
	}
	return nil
}

// Close cancels the calls under way, which ends their commands and temporary VMs.
// Other VMs go on, and so do jobs, also that of a [Call] which has taken over 50 s.
func (c *Client) Close() error {
	c.end()
	if c.child != nil {
		c.child.stop()
	}
	return nil
}

// bind returns a context that also ends when the client is closed.
func (c *Client) bind(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	closed := func() { cancel(api.NewError(api.CodeCancelled, "the client is closed")) }
	if c.life.Err() != nil {
		closed()
	}
	stop := context.AfterFunc(c.life, closed)
	return ctx, func(cause error) {
		stop()
		cancel(cause)
	}
}

// post calls an operation, and returns the answer's body if the status is one of success.
func (c *Client) post(
	ctx context.Context, operation, bodyType, answerType string, body io.Reader,
) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+"/v1/"+operation, body)
	if err != nil {
		return nil, api.NewError(api.CodeInvalidArgument, "%w", err)
	}
	request.Header.Set("Content-Type", bodyType)
	request.Header.Set("Accept", answerType)
	if err := c.authorize(request); err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, unanswered(ctx, err)
	}
	if response.StatusCode == http.StatusOK || response.StatusCode == http.StatusAccepted {
		return response.Body, nil
	}
	defer response.Body.Close()
	return nil, refusal(response)
}

func (c *Client) authorize(request *http.Request) error {
	token := c.token
	if c.tokenFile != "" {
		content, err := os.ReadFile(c.tokenFile)
		if err != nil {
			// The cause is not wrapped, since an FS would then report it as about a file of the VM's.
			return api.NewError(api.CodeDenied, "read the token: %s", err.Error()).
				WithHint("Check TokenFile or MIRAGE_TOKEN_FILE.")
		}
		token = string(content)
	}
	if token = strings.TrimSpace(token); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	return nil
}

// refusal returns the error in an answer, which may be that of a proxy and not Mirage's.
func refusal(response *http.Response) *api.Error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20)) // the status alone says enough
	var refused api.Error
	if json.Unmarshal(body, &refused) == nil && refused.Code != "" {
		return &refused
	}
	code, hint := api.CodeUnavailable, "Check the server and any proxy before it."
	switch response.StatusCode {
	case http.StatusBadRequest:
		code, hint = api.CodeInvalidArgument, "Check the URL, and whether it should begin with https://."
	case http.StatusUnauthorized, http.StatusForbidden:
		code, hint = api.CodeDenied, "Check the token and the URL."
	case http.StatusNotFound:
		code, hint = api.CodeUnsupported, "Check that the URL is that of `mirage serve --http`, with no path."
	case http.StatusTooManyRequests:
		code, hint = api.CodeLimitExceeded, "Wait, or have the server's limits raised."
	}
	const format = "the server answered %s: %.200q"
	return api.NewError(code, format, response.Status, strings.TrimSpace(string(body))).WithHint("%s", hint)
}

// unanswered tells a request that was never sent from one that may have had its effect.
func unanswered(ctx context.Context, err error) *api.Error {
	network, isNetwork := errors.AsType[*net.OpError](err)
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	var hint string
	switch {
	case ctx.Err() != nil:
		return brokenOff(ctx, err)
	case isNetwork && network.Op == "dial":
		hint = "Check the URL, and that `mirage serve --http` runs there."
	case isUntrusted:
		hint = "Use a name that its certificate has, and trust the issuer with SSL_CERT_FILE or HTTPClient."
	case errors.Is(err, http.ErrSchemeMismatch):
		hint = "Begin the URL with http://, or give the server a certificate."
	default:
		return brokenOff(ctx, err)
	}
	return api.NewError(api.CodeUnavailable, "cannot reach Mirage: %w", err).WithHint("%s", hint)
}

// brokenOff explains a call that got no complete answer.
func brokenOff(ctx context.Context, err error) *api.Error {
	if ctx.Err() == nil {
		cut := api.NewError(api.CodeUnavailable, "no complete answer from Mirage: %w", err)
		cut.Retryable = false // the command would run twice
		return cut.WithHint("The call may have had its effect. Check the connection, and the VM's state.")
	}
	cause := context.Cause(ctx)
	if ours, ok := cause.(*api.Error); ok { //nolint:errorlint // This package gives its causes unwrapped.
		return ours
	}
	if ctx.Err() == context.DeadlineExceeded {
		return api.NewError(api.CodeTimeout, "%w", ctx.Err())
	}
	return api.NewError(api.CodeCancelled, "%w", ctx.Err())
}
