package provision

import (
	"bytes"
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/decompress"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// MaxUserData bounds user data. Clouds allow between 16 and 256 KiB.
const MaxUserData = 4 << 20

const cloudConfig = "#cloud-config"

// cloudConfigKeys are the top-level keys that are worth a warning when misspelt.
//
//go:embed keys.txt
var cloudConfigKeys string

// otherFormats are the first lines of the kinds of user data that are not plain
// cloud-config. Mirage passes those on unchecked.
var otherFormats = []string{
	"#!", "#include", "#cloud-boothook", "#part-handler", cloudConfig + "-",
	"## template:", "Content-Type:", "MIME-Version:",
}

// ParseUserData returns a user's file as cloud-init needs it: UTF-8 with no
// byte-order mark, Unix line ends, and a first line that says what it is.
// cloud-init skips what it cannot read without a word, so mistakes are caught
// here: as an error, or as warnings about keys that look misspelt.
func ParseUserData(data []byte) (text string, warnings []string, err error) {
	whole, err := decodeUserData(data)
	if err != nil {
		return "", nil, err
	}
	trimmed := strings.TrimLeft(whole, " \t\n")
	if trimmed == "" {
		return "", nil, nil
	}
	startsWith := func(prefix string) bool {
		return len(trimmed) >= len(prefix) && strings.EqualFold(trimmed[:len(prefix)], prefix)
	}
	if slices.ContainsFunc(otherFormats, startsWith) {
		return trimmed, nil, nil
	}
	// The untrimmed text has the user's line numbers and the first line's indentation.
	warnings, err = checkCloudConfig(whole)
	if err != nil {
		return "", nil, err
	}
	if !startsWith(cloudConfig) {
		return cloudConfig + "\n" + whole, warnings, nil
	}
	return trimmed, warnings, nil
}

// decodeUserData decompresses a file if need be, and returns UTF-8 with Unix line ends.
func decodeUserData(data []byte) (string, error) {
	if decompress.Compressed(data) {
		plain, err := decompress.Bytes(data, MaxUserData)
		if err != nil {
			return "", fmt.Errorf("the cloud-init data: %w", err)
		}
		data = plain
	}
	if len(data) > MaxUserData {
		return "", errdefs.New(api.CodeLimitExceeded,
			"the cloud-init data is larger than %d MiB", MaxUserData>>20).
			WithHint("Copy large files in with `mirage cp` (file_copy) once the VM runs.")
	}
	text := textfile.Decode(data)
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return "", errInvalidUserData("is not text in UTF-8")
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n"), nil
}

func checkCloudConfig(text string) (warnings []string, err error) {
	// A tree of nodes leaves aliases unexpanded, so a small file cannot take much memory.
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return nil, errInvalidUserData("is not valid YAML: " + strings.TrimPrefix(err.Error(), "yaml: "))
	}
	if len(document.Content) == 0 {
		return nil, nil
	}
	if document.Content[0].Kind != yaml.MappingNode {
		return nil, errInvalidUserData("is neither a script nor a YAML mapping")
	}
	const maxWarnings, maxKeyLength = 10, 64
	known := strings.Fields(cloudConfigKeys)
	for pair := range slices.Chunk(document.Content[0].Content, 2) {
		key := pair[0]
		if len(warnings) == maxWarnings || len(key.Value) > maxKeyLength ||
			slices.Contains(known, key.Value) {
			continue
		}
		if suggestion := suggest.Name(key.Value, known); suggestion != "" {
			warning := fmt.Sprintf("Line %d of the cloud-init data has the unknown key %q. %s",
				key.Line, key.Value, strings.TrimSpace(suggestion))
			warnings = append(warnings, warning)
		}
	}
	return warnings, nil
}

func errInvalidUserData(complaint string) error {
	return errdefs.New(api.CodeInvalidArgument, "the cloud-init data %s", complaint).
		WithHint("Give YAML that starts with #cloud-config, a script that starts with #!, " +
			"or a MIME archive of both.")
}
