package images

import (
	"regexp"
	"strings"
	"sync"
	"unicode"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// A user's name for an image is NAME, NAME:TAG or a reference without a digest. Its folder is
// called the same, with these marks for what a folder's name cannot hold. No name has one of them.
const (
	slashMark = "+"
	colonMark = "="
	// capitalMark comes before each capital in a tag. Tags may differ only in case, and folders may not.
	capitalMark = "^"

	maxFolderName = 255
	latestSuffix  = ":latest"
)

var tagPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\w[\w.-]{0,127}$`) })

// CanonicalName returns the one spelling of a name for a local image. For example, app:latest
// and docker.io/library/app both give app, and me/app gives me/app:latest.
func CanonicalName(name string) (string, error) {
	canonical := name
	if !isPlain(name) {
		ref, err := oci.ParseReference(name)
		if err != nil || strings.Contains(name, "@") {
			return "", errdefs.New(api.CodeInvalidArgument, "%.200q is not a valid name for an image", name).
				WithHint("Write NAME, NAME:TAG or [REGISTRY/]OWNER/NAME[:TAG], such as app:1 or ghcr.io/me/app. " +
					"Each part has letters, digits, dots, dashes and underscores, and OWNER/NAME has no capitals.")
		}
		canonical = ref.String()
	}
	if bare := strings.TrimSuffix(canonical, latestSuffix); vm.CheckName(bare) == nil {
		return bare, nil
	}
	if len(folderOf(canonical)) > maxFolderName {
		return "", errdefs.New(api.CodeInvalidArgument, "the name %.80q… is too long for an image", name).
			WithHint("Use at most %d characters. A capital in the tag counts twice.", maxFolderName)
	}
	return canonical, nil
}

// isPlain reports whether a name is NAME or NAME:TAG, where NAME could be a VM's.
func isPlain(name string) bool {
	bare, tag, hasTag := strings.Cut(name, ":")
	return vm.CheckName(bare) == nil && (!hasTag || tagPattern().MatchString(tag))
}

// IsDefault reports whether a name is that of the built-in image.
func IsDefault(name string) bool {
	return strings.EqualFold(strings.TrimSuffix(name, latestSuffix), Default)
}

// SameName reports whether two names or references mean the same image.
func SameName(a, b string) bool {
	first, firstErr := storedName(a)
	second, secondErr := storedName(b)
	if firstErr != nil || secondErr != nil {
		return a == b
	}
	return strings.EqualFold(first, second)
}

// storedName returns the name of the folder for a user's name.
func storedName(name string) (string, error) {
	canonical, err := CanonicalName(name)
	return folderOf(canonical), err
}

func folderOf(canonical string) string {
	repository, tag := splitTag(canonical)
	if tag == "" {
		return canonical
	}
	var folder strings.Builder
	folder.WriteString(strings.NewReplacer("/", slashMark, ":", colonMark).Replace(repository))
	folder.WriteString(colonMark)
	for _, letter := range tag {
		if unicode.IsUpper(letter) {
			folder.WriteString(capitalMark)
		}
		folder.WriteRune(letter)
	}
	return folder.String()
}

// splitTag takes a canonical name apart. The tag is empty for a bare name.
func splitTag(canonical string) (repository, tag string) {
	colon := strings.LastIndex(canonical, ":")
	if colon < 0 {
		return canonical, ""
	}
	return canonical[:colon], canonical[colon+1:]
}

var unmark = strings.NewReplacer(slashMark, "/", colonMark, ":", capitalMark, "")

// Name returns the name by which users know an image.
func Name(image store.Frozen) string {
	if IsPulled(image) && image.Err == nil {
		return image.Origin
	}
	if isBuiltIn(image.Name) {
		return Default
	}
	return unmark.Replace(image.Name)
}

// isBuiltIn reports whether a folder has the default image, for whichever architecture.
func isBuiltIn(stored string) bool {
	name, _, _ := strings.Cut(stored, "@")
	return name == Default
}

// IsLocal reports whether a user named an image. The others are pulled or made again when needed.
func IsLocal(image store.Frozen) bool { return !IsPulled(image) && !isBuiltIn(image.Name) }
