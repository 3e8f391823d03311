package dockerfile_test

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
)

func TestCopyAndAdd(t *testing.T) {
	checksum := "sha256:" + strings.Repeat("0", 64)
	const url = "https://example.com/a.git/b.tar"
	for text, want := range map[string]dockerfile.Copy{
		"COPY a* $MODE .":                {Paths: []string{"a*", "live"}, Dest: "/srv/"},
		`COPY ["a b", "../c"]`:           {Paths: []string{"a b"}, Dest: "/c"},
		"COPY --link a /b//c/.":          {Paths: []string{"a"}, Dest: "/b/c/"},
		"COPY github.com/a/b.git /":      {Paths: []string{"github.com/a/b.git"}, Dest: "/"},
		"COPY --chown=$MODE:1 a b/":      {Paths: []string{"a"}, Dest: "/srv/b/", Chown: "live:1"},
		"COPY --chmod=u+x,go=rX a b":     {Paths: []string{"a"}, Dest: "/srv/b", Chmod: "u+x,go=rX"},
		"COPY --parents a/./b/ /":        {Paths: []string{"a/./b/"}, Dest: "/", Parents: true},
		"COPY --exclude=*.md . /":        {Paths: []string{"."}, Dest: "/", Excludes: []string{"*.md"}},
		"ADD a.tar " + url + " /":        {Paths: []string{"a.tar"}, URLs: []string{url}, Dest: "/", UnpackPaths: true},
		"ADD --unpack=false a.tar /a":    {Paths: []string{"a.tar"}, Dest: "/a"},
		"ADD --unpack " + url + " /data": {URLs: []string{url}, Dest: "/data", UnpackPaths: true, UnpackURLs: true},
		"ADD --checksum=" + checksum + " " + url + " /": {
			URLs: []string{url}, Dest: "/", UnpackPaths: true, Checksum: checksum,
		},
		"COPY <<-a <<'b' /d/\n\t\"$MODE\" \\$MODE\n\ta\n$MODE\nb": {
			Documents: []dockerfile.Document{{Name: "a", Content: "\"live\" $MODE\n"}, {Name: "b", Content: "$MODE\n"}},
			Dest:      "/d/",
		},
	} {
		t.Run(text, func(t *testing.T) {
			equal(t, lastStep(planOf(t, "FROM server", text)).Copy, &want)
		})
	}
}
