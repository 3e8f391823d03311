package buildfiles

import (
	"context"
	"crypto"
	"crypto/sha256"
	_ "crypto/sha512" // for checksums
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	maxDownloadSize = 32 << 30
	// unnamedDownload is Docker's name for the file of a URL that has no path.
	unnamedDownload = "__unnamed__"
)

// Downloader fetches the URLs of ADD. It runs on the host, but only reaches what a guest would.
type Downloader struct {
	Network vm.Network
	// Proxy is the setting. As for a guest, the proxy variables override it.
	Proxy config.Proxy
	// Dir is a private folder that keeps each download in one file, whose mtime is that of its last
	// use. Any of them may be deleted at any time.
	Dir string

	// A test sets these in place of the host's network and certificate authorities.
	world       *egress.World
	authorities *x509.CertPool
}

// fetch returns the current content of a URL. checksum may be empty.
func (d Downloader) fetch(ctx context.Context, link, checksum string) (*download, error) {
	address, err := url.Parse(link)
	if err != nil || !isWebURL(address) {
		// In a malformed URL, the password could be anywhere.
		return nil, errdefs.New(api.CodeInvalidArgument, "a URL of this ADD is not valid").
			WithHint("Write it as https://HOST/PATH, with special characters in the form %%XX.")
	}
	wanted, err := parseChecksum(checksum)
	if err != nil {
		return nil, err
	}
	fetched, err := d.refresh(ctx, address, wanted, filepath.Join(d.Dir, hashText(link+"\n"+checksum)))
	if cause := context.Cause(ctx); err != nil && cause != nil {
		return nil, cause
	}
	if err != nil {
		return nil, explainDownload(address, err)
	}
	fetched.name = path.Base(path.Join("/", address.Path))
	if fetched.name == "/" {
		fetched.name = unnamedDownload
	}
	return fetched, nil
}

// refresh returns the download that is kept at keptPath, after replacing it if it is out of date.
func (d Downloader) refresh(
	ctx context.Context, address *url.URL, wanted *checksum, keptPath string,
) (current *download, err error) {
	kept := openKept(keptPath)
	// The checksum is part of the file's name, and was verified before the file got that.
	if kept != nil && wanted != nil {
		return kept, nil
	}
	defer func() {
		if kept != nil && current != kept {
			_ = kept.file.Close()
		}
	}()
	client, err := d.newClient()
	if err != nil {
		return nil, err
	}
	response, err := client.get(ctx, address, kept)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotModified && isConditional(response.Request) {
		return kept, nil
	}
	if response.StatusCode != http.StatusOK {
		return nil, statusError(response.StatusCode)
	}
	step := progress.Begin(ctx, "Downloading "+displayURL(address), max(response.ContentLength, 0))
	defer step.End()
	return keep(response, wanted, keptPath, step)
}

// keep stores a response at keptPath, if it is whole and has the wanted checksum.
func keep(response *http.Response, wanted *checksum, keptPath string, step io.Writer) (*download, error) {
	if err := os.MkdirAll(filepath.Dir(keptPath), 0o700); err != nil {
		return nil, err
	}
	fetched := &download{path: keptPath}
	err := hostfs.Replace(keptPath, 0o600, func(file *os.File) (err error) {
		fetched.downloadRecord, err = receive(file, response, wanted, step)
		if err != nil {
			return err
		}
		// Another build may replace or prune the file as soon as it has its name.
		fetched.file, err = os.Open(file.Name())
		if err != nil {
			return err
		}
		return fetched.appendTo(file)
	})
	if err != nil {
		_ = fetched.file.Close() // A nil file only returns an error.
		return nil, err
	}
	return fetched, nil
}

func receive(file *os.File, response *http.Response, wanted *checksum, step io.Writer) (downloadRecord, error) {
	record := downloadRecord{
		ETag:         response.Header.Get("ETag"),
		LastModified: response.Header.Get("Last-Modified"),
	}
	record.Resource, record.Query = hashURL(response.Request.URL)
	sum := sha256.New()
	writers := []io.Writer{file, sum, step}
	checked := sum
	if wanted != nil && wanted.algorithm != crypto.SHA256 {
		checked = wanted.algorithm.New()
		writers = append(writers, checked)
	}
	// A server need not say how much it will send, so the room is checked again after each piece.
	const pieceSize = 64 << 20
	for {
		if err := checkRoom(file, record.Size, max(response.ContentLength-record.Size, 0)); err != nil {
			return record, err
		}
		size, err := io.Copy(io.MultiWriter(writers...), io.LimitReader(response.Body, pieceSize))
		if err != nil {
			return record, err
		}
		if size == 0 {
			break
		}
		record.Size += size
	}
	record.Sum = sum.Sum(nil)
	if got := hex.EncodeToString(checked.Sum(nil)); wanted != nil && got != wanted.hex {
		return record, errdefs.New(api.CodeCorrupt,
			"its checksum is %s:%s, and not %[1]s:%[3]s", wanted.name, got, wanted.hex).
			WithHint("If the file was meant to change, update `ADD --checksum`.")
	}
	return record, nil
}

func checkRoom(file *os.File, written, coming int64) error {
	if coming > maxDownloadSize-written {
		return errdefs.New(api.CodeLimitExceeded, "it is larger than %d GiB", maxDownloadSize>>30).
			WithHint("Download it in a RUN step.")
	}
	hasRoom, err := hostfs.HasRoom(int(file.Fd()), coming)
	if err == nil && !hasRoom {
		return unix.ENOSPC
	}
	return err
}

// checksum is the value of --checksum.
type checksum struct {
	name, hex string
	algorithm crypto.Hash
}

// parseChecksum returns nil for "".
func parseChecksum(text string) (*checksum, error) {
	if text == "" {
		return nil, nil
	}
	algorithms := map[string]crypto.Hash{"sha256": crypto.SHA256, "sha384": crypto.SHA384, "sha512": crypto.SHA512}
	name, digits, _ := strings.Cut(text, ":")
	algorithm, isKnown := algorithms[name]
	sum, err := hex.DecodeString(digits)
	if !isKnown || err != nil || len(sum) != algorithm.Size() {
		return nil, errdefs.New(api.CodeInvalidArgument, "--checksum=%.150q is not a checksum", text).
			WithHint("Write sha256: and then 64 hexadecimal digits. sha384 and sha512 work too.")
	}
	return &checksum{name: name, hex: hex.EncodeToString(sum), algorithm: algorithm}, nil
}

// statusError leaves out the server's own words, which could be anything.
func statusError(status int) error {
	code := api.CodeUnavailable
	switch status {
	case http.StatusNotFound, http.StatusGone:
		code = api.CodeNotFound
	case http.StatusUnauthorized, http.StatusForbidden:
		code = api.CodeDenied
	}
	return errdefs.New(code, "the server answered %d %s", status, http.StatusText(status)).
		WithHint("Check the URL, and any credentials in it.")
}

func explainDownload(address *url.URL, err error) error {
	failure := fmt.Errorf("cannot download %s: %w", displayURL(address), err)
	if _, isExplained := errors.AsType[*api.Error](err); isExplained || !errdefs.Is(err, api.CodeInternal) {
		return errdefs.From(failure)
	}
	return errdefs.New(api.CodeUnavailable, "%w", failure).WithHint("Check the URL and the host's network.")
}

// displayURL leaves out the login and the query, where credentials are.
func displayURL(address *url.URL) string {
	shown := url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path}
	text := shown.String()
	// A slash in a login ends the host early. The real host then follows an @ in the path.
	if at := strings.LastIndexByte(text, '@'); at >= 0 {
		host, _, _ := strings.Cut(text[at+1:], "/")
		host, _, _ = strings.Cut(host, ":")
		if _, isName := egress.CleanName(host); isName && strings.Contains(host, ".") {
			text = config.HideLogin(text)
		}
	}
	return fmt.Sprintf("%.300s", text)
}

func hashText(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

func hashURL(address *url.URL) (resource, query string) {
	return hashText(address.Scheme + "://" + address.Host + address.EscapedPath()), hashText(address.RawQuery)
}
