package sanitize

import (
	"bytes"
	"crypto/sha1"
	"encoding/binary"
	"slices"

	"github.com/mirage/mirage/pkg/internal/byterange"
)

// withoutAuthority returns a list of certificates less the ones that were found in it. ok
// is false for a format that it does not know.
func withoutAuthority(content []byte, found AuthorityMatches) (edited []byte, ok bool) {
	switch {
	case len(found.DER) == 0: // A bundle in PEM.
		return withoutRanges(content, withLineEnds(content, found.PEM)), true
	case len(found.PEM) > 0: // No known format has both encodings.
		return nil, false
	case found.DER[0].Len() == int64(len(content)): // The file is that one certificate.
		return nil, true
	case bytes.HasPrefix(content, []byte(javaMagic)):
		return cutFromJavaStore(content)
	}
	return cutFromEFILists(content, found.DER)
}

func withoutRanges(content []byte, unwanted byterange.Set) (rest []byte) {
	whole := byterange.Set{{End: int64(len(content))}}
	for _, r := range whole.Minus(unwanted) {
		rest = append(rest, content[r.Start:r.End]...)
	}
	return rest
}

// withLineEnds extends each range that begins a line over the end of its last line.
func withLineEnds(content []byte, ranges byterange.Set) byterange.Set {
	var lines []byterange.Range
	for _, r := range ranges {
		if r.Start == 0 || content[r.Start-1] == '\n' {
			rest := bytes.TrimPrefix(content[r.End:], []byte("\r"))
			rest = bytes.TrimPrefix(rest, []byte("\n"))
			r.End = int64(len(content) - len(rest))
		}
		lines = append(lines, r)
	}
	return byterange.Union(lines)
}

// cutFromEFILists edits the list for firmware that update-ca-trust makes. Each
// certificate there has a header, which begins with the GUID for X.509.
func cutFromEFILists(content []byte, certificates byterange.Set) (edited []byte, ok bool) {
	const headerSize, guidStart = 44, "\xa1\x59\xc0\xa5\xe4\x94\xa7\x4a"
	var lists []byterange.Range
	for _, r := range certificates {
		r.Start -= headerSize
		if r.Start < 0 || !bytes.HasPrefix(content[r.Start:], []byte(guidStart)) {
			return nil, false
		}
		lists = append(lists, r)
	}
	return withoutRanges(content, byterange.Union(lists)), true
}

// javaMagic begins version 2 of the format JKS.
const javaMagic = "\xfe\xed\xfe\xed\x00\x00\x00\x02"

// javaDigest returns the checksum that ends a key store. It covers the password, which
// is "changeit" for every system's store, and a phrase that the format fixes.
func javaDigest(body []byte) []byte {
	const password = "\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00t" // In UTF-16.
	sum := sha1.Sum(slices.Concat([]byte(password), []byte("Mighty Aphrodite"), body))
	return sum[:]
}

// cutFromJavaStore edits a key store that holds only trusted certificates, such as the
// one that update-ca-certificates keeps for Java.
func cutFromJavaStore(content []byte) (edited []byte, ok bool) {
	const headerSize, trustedTag, timeSize = len(javaMagic) + 4, 2, 8
	be := binary.BigEndian
	if len(content) < headerSize+sha1.Size {
		return nil, false
	}
	body := content[:len(content)-sha1.Size]
	digest := content[len(body):]
	if !bytes.Equal(digest, javaDigest(body)) {
		return nil, false
	}
	var kept []byte
	var count uint32
	for rest := body[headerSize:]; len(rest) > 0; {
		entry := rest
		isComplete := true
		// next and number take a field off the rest.
		next := func(size uint64) (field []byte) {
			if size > uint64(len(rest)) {
				isComplete = false
				return nil
			}
			field, rest = rest[:size], rest[size:]
			return field
		}
		number := func(size uint64) (n uint64) {
			for _, b := range next(size) {
				n = n<<8 | uint64(b)
			}
			return n
		}
		tag := number(4)
		next(number(2)) // the alias
		next(timeSize)
		next(number(2)) // the kind of certificate
		der := next(number(4))
		if !isComplete || tag != trustedTag {
			return nil, false
		}
		if !isAuthority(der) {
			kept = append(kept, entry[:len(entry)-len(rest)]...)
			count++
		}
	}
	edited = slices.Concat(be.AppendUint32([]byte(javaMagic), count), kept)
	return append(edited, javaDigest(edited)...), true
}
