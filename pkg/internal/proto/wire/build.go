package wire

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
)

// CallBuild asks which build of the agent runs.
const CallBuild Call[None, Build] = "build"

// Build names one build of the agent. A version would not do: many builds are "dev".
type Build struct {
	ID string
}

// ReadBuild names the agent whose program r yields. It reads only the start, where the
// linker puts a hash of all the rest.
func ReadBuild(r io.Reader) (Build, error) {
	const start = 64 << 10
	sum := sha256.New()
	if _, err := io.Copy(sum, io.LimitReader(r, start)); err != nil {
		return Build{}, err
	}
	return Build{ID: hex.EncodeToString(sum.Sum(nil)[:12])}, nil
}

// BuildOf is ReadBuild for the program at path.
func BuildOf(path string) (Build, error) {
	program, err := os.Open(path)
	if err != nil {
		return Build{}, err
	}
	defer program.Close()
	return ReadBuild(program)
}
