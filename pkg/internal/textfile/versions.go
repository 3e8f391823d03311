package textfile

import "bytes"

// DecodeUTF16 returns the texts of some versions of one file, so that they can be compared by
// lines. It does so only if all that are not empty are UTF-16 of one byte order, and if their
// encoding would give back every byte.
func DecodeUTF16(versions ...[]byte) (texts [][]byte, encoding Encoding, ok bool) {
	for _, version := range versions {
		if encoding == Unmarked {
			encoding = EncodingOf(version)
		}
	}
	if !encoding.IsUTF16() {
		return nil, encoding, false
	}
	for _, version := range versions {
		text := Decode(version)
		if len(version) > 0 && !bytes.Equal(encoding.Encode(text), version) {
			return nil, encoding, false
		}
		texts = append(texts, text)
	}
	return texts, encoding, true
}
