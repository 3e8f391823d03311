package filesystem

import "testing"

func FuzzARangeStaysWithinItsFile(f *testing.F) {
	for _, header := range []string{"bytes=0-", "bytes=-5", "bytes=3-2", "bytes=-", "bytes=1-4611686018427387903"} {
		f.Add(header, int64(10))
	}
	f.Fuzz(func(t *testing.T, header string, size int64) {
		wanted, ok := parseRange(header)
		if !ok {
			return
		}
		part := wanted.within(size)
		if part.length > 0 && (part.offset < 0 || part.length > size-part.offset) {
			t.Errorf("%q of %d bytes is %+v", header, size, part)
		}
	})
}
