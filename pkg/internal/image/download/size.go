package download

import (
	"context"
	"net/http"
	"os"
)

// Size says how large a file is, and how much of it File would still have to fetch.
type Size struct{ Total, Missing int64 }

// Measure returns the size of a requested file without downloading it. It is zero if
// the server does not say.
func (c Client) Measure(ctx context.Context, request Request) (Size, error) {
	address, err := parseURL(request.URL)
	if err != nil {
		return Size{}, err
	}
	folder, name := request.place(c.Cache, address)
	if whole, err := os.Stat(folder.Path(name)); err == nil {
		return Size{Total: whole.Size()}, nil
	}
	// Not every server answers HEAD, so this is a GET that is dropped after its headers.
	reply, err := remoteFile{address: address, proxy: c.Proxy}.get(ctx, http.Header{})
	if err != nil {
		return Size{}, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return Size{}, errRefused(address, reply)
	}
	total := max(reply.ContentLength, 0)
	size := Size{Total: total, Missing: total}
	if begun, err := os.Stat(folder.Path(partialName)); err == nil {
		size.Missing = max(total-begun.Size(), 0)
	}
	return size, nil
}
