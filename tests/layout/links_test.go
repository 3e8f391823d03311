package layout_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// localLink finds the file and the heading that a Markdown link leads to. Either may be empty.
var localLink = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)

// The architecture page links to source files, so this fails when one of them moves.
func TestEachLinkInTheDocsLeadsSomewhere(t *testing.T) {
	pages := slices.Concat(rig.Glob(t, rig.Checkout()+"/*.md"), rig.Glob(t, rig.Checkout()+"/docs/*.md"))
	checked := 0
	for _, page := range pages {
		text, err := os.ReadFile(page)
		rig.Must(t, err)
		for _, link := range localLink.FindAllStringSubmatch(string(text), -1) {
			checked++
			target, heading := page, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", filepath.Base(page), err)
				continue
			}
			if heading != "" && !slices.Contains(anchorsOf(t, target), heading) {
				t.Errorf("%s: %s has no heading %s", filepath.Base(page), filepath.Base(target), heading)
			}
		}
	}
	rig.Equal(t, "the docs have links", checked > 0, true)
}

// anchorsOf spells a page's headings as GitHub does in a link.
func anchorsOf(t *testing.T, page string) []string {
	t.Helper()
	text, err := os.ReadFile(page)
	rig.Must(t, err)
	punctuation := regexp.MustCompile(`[^\w -]`)
	var anchors []string
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(string(text), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}
