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

// ParseUserData returns a user's file as cloud-init needs it: UTF-8 with no
// byte-order mark, Unix line ends, and a first line that says what it is.
// cloud-init skips what it cannot read without a word, so mistakes are caught
// here: as an error, or as warnings about keys that look misspelt.
func ParseUserData(data []byte) (text string, warnings []string, err error) {
	if decompress.Compressed(data) {
		if data, err = decompress.Bytes(data, MaxUserData); err != nil {
			return "", nil, fmt.Errorf("the cloud-init data: %w", err)
		}
	}
	if len(data) > MaxUserData {
		return "", nil, errdefs.New(api.CodeLimitExceeded, "the cloud-init data is larger than %d MiB", MaxUserData>>20).
			WithHint("Copy large files in with `mirage cp` (file_copy) once the VM runs.")
	}
	data = textfile.Decode(data)
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return "", nil, invalid("is not text in UTF-8")
	}
	whole := strings.ReplaceAll(string(data), "\r\n", "\n")
	if text = strings.TrimLeft(whole, " \t\n"); text == "" {
		return "", nil, nil
	}
	starts := func(prefix string) bool {
		return len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix)
	}
	if slices.ContainsFunc([]string{
		"#!", "#include", "#cloud-boothook", "#part-handler", cloudConfig + "-", "## template:", "Content-Type:", "MIME-Version:",
	}, starts) {
		return text, nil, nil
	}
	if warnings, err = checkCloudConfig(whole); err != nil {
		return "", nil, err
	}
	if !starts(cloudConfig) {
		text = cloudConfig + "\n" + whole
	}
	return text, warnings, nil
}

func checkCloudConfig(text string) (warnings []string, err error) {
	// A tree of nodes leaves aliases unexpanded.
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return nil, invalid("is not valid YAML: " + strings.TrimPrefix(err.Error(), "yaml: "))
	}
	if len(document.Content) == 0 {
		return nil, nil
	}
	if document.Content[0].Kind != yaml.MappingNode {
		return nil, invalid("is neither a script nor a YAML mapping")
	}
	const maxWarnings = 10
	known := strings.Fields(cloudConfigKeys)
	for pair := range slices.Chunk(document.Content[0].Content, 2) {
		key := pair[0]
		if len(warnings) == maxWarnings || len(key.Value) > 64 || slices.Contains(known, key.Value) {
			continue
		}
		if suggestion := suggest.Name(key.Value, known); suggestion != "" {
			warnings = append(warnings, fmt.Sprintf("Line %d of the cloud-init data has the unknown key %q. %s", key.Line, key.Value, strings.TrimSpace(suggestion)))
		}
	}
	return warnings, nil
}

func invalid(complaint string) error {
	return errdefs.New(api.CodeInvalidArgument, "the cloud-init data %s", complaint).
		WithHint("Give YAML that starts with #cloud-config, a script that starts with #!, or a MIME archive of both.")
}
