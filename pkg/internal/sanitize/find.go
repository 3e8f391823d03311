package sanitize

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"regexp"
	"slices"
	"sync"

	"github.com/mirage/mirage/pkg/internal/byterange"
)

// The size of an authority's certificate is between these in any encoding.
const minCertificateSize, maxCertificateSize = 300, 4 << 10

// AuthorityMatches are the places where bytes hold the certificate of a Mirage authority, of any
// VM and any host.
type AuthorityMatches struct {
	// PEM and DER are the whole certificates, by their encoding.
	PEM, DER byterange.Set
	// Traces says that there is at least a piece of one. On a disk, a file may be cut
	// between two blocks.
	Traces bool
}

// organizationDER returns the part of a certificate's name that says O=Mirage, in DER. It is
// put together here, or the search would find this very program on a disk.
func organizationDER() []byte {
	header := []byte{0x31, 0x0f, 0x30, 0x0d, 0x06, 0x03, 0x55, 0x04, 0x0a, 0x13, 0x06}
	return slices.Concat(header, []byte("Mirage"))
}

// searchPatterns returns organizationDER as it is, and in base64 at each of its three alignments.
var searchPatterns = sync.OnceValue(func() [][]byte {
	forms := [][]byte{organizationDER()}
	for skip := range 3 {
		part := organizationDER()[skip:]
		forms = append(forms, base64.StdEncoding.AppendEncode(nil, part[:len(part)/3*3]))
	}
	return forms
})

// pemBlock also matches a certificate that is indented, or quoted in JSON or a program.
var pemBlock = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:# Mirage VM \w+\r?\n)?` +
		`-----BEGIN [A-Z0-9 ]*CERTIFICATE-----([\w+/=\s\\]+)-----END [A-Z0-9 ]*CERTIFICATE-----`)
})

// isAuthority reports whether a certificate has a VM's authority as both issuer and subject.
func isAuthority(der []byte) bool {
	return bytes.Count(der, organizationDER()) == 2 && bytes.Count(der, []byte("Mirage VM ")) == 2
}

// FindAuthority searches some ranges of a file or a disk.
func FindAuthority(source io.ReaderAt, ranges byterange.Set) (found AuthorityMatches, err error) {
	// The windows overlap, so that each certificate is whole in one of them.
	const windowSize = 1 << 20
	var buffer []byte
	for _, r := range ranges {
		for at := r.Start; at < r.End; at += windowSize {
			length := min(windowSize+maxCertificateSize, r.End-at)
			buffer = slices.Grow(buffer[:0], int(length))[:length]
			n, err := source.ReadAt(buffer, at)
			if err != nil && !errors.Is(err, io.EOF) {
				return found, err
			}
			found.search(buffer[:n], at)
		}
	}
	found.PEM = byterange.Union(found.PEM)
	found.DER = byterange.Union(found.DER)
	return found, nil
}

// search runs the slow regular expression only around the matches of searchPatterns.
func (s *AuthorityMatches) search(window []byte, offset int64) {
	var around []byterange.Range
	for _, trace := range searchPatterns() {
		for _, at := range indexAll(window, trace) {
			start := max(at-maxCertificateSize, 0)
			end := min(at+maxCertificateSize, len(window))
			around = append(around, byterange.Range{Start: int64(start), End: int64(end)})
		}
	}
	for _, r := range byterange.Union(around) {
		s.Traces = true
		s.findWhole(window[r.Start:r.End], offset+r.Start)
	}
}

// findWhole records the complete certificates in data, which lies at offset.
func (s *AuthorityMatches) findWhole(data []byte, offset int64) {
	for _, match := range pemBlock().FindAllSubmatchIndex(data, -1) {
		if isAuthority(decodePEM(data[match[2]:match[3]])) {
			s.PEM = append(s.PEM, byterange.At(offset+int64(match[0]), int64(match[1]-match[0])))
		}
	}
	// The issuer's name begins at a fixed distance from the certificate's start.
	const issuerAt, headerSize = 30, 4
	for _, at := range indexAll(data, organizationDER()) {
		if at < issuerAt {
			continue
		}
		der := data[at-issuerAt:]
		size := headerSize + int(binary.BigEndian.Uint16(der[2:]))
		isSequence := der[0] == 0x30 && der[1] == 0x82 // With a length of two bytes.
		if isSequence && size <= len(der) && isAuthority(der[:size]) {
			s.DER = append(s.DER, byterange.At(offset+int64(at-issuerAt), int64(size)))
		}
	}
}

func indexAll(data, wanted []byte) (offsets []int) {
	for from := 0; ; from += len(wanted) {
		distance := bytes.Index(data[from:], wanted)
		if distance < 0 {
			return offsets
		}
		from += distance
		offsets = append(offsets, from)
	}
}

// decodePEM returns as much as it can decode.
func decodePEM(body []byte) []byte {
	for _, noise := range []string{`\n`, `\r`, `\`, " ", "\t"} {
		body = bytes.ReplaceAll(body, []byte(noise), nil)
	}
	der, _ := base64.StdEncoding.AppendDecode(nil, body)
	return der
}
