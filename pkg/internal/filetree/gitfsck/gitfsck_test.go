package gitfsck

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
)

const emptyBlob = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"

// gitAccepts stores an object, runs a script that finds its id in $id, and asks git fsck.
func gitAccepts(t *testing.T, kind, content, script string) bool {
	t.Helper()
	dir := gittest.Folder(t, t.TempDir(), "git init -q; git hash-object -w /dev/null; git mktree </dev/null")
	if err := os.WriteFile(filepath.Join(dir, "object"), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	gittest.Sh(t, dir, "id=$(git hash-object -w --literally -t "+kind+" object); "+script)
	return gittest.Command(t, dir, "git", "fsck", "--strict").Run() == nil
}

// tree makes a tree of lines such as "100644 name".
func tree(lines ...string) (content string) {
	id, _ := gitobject.ParseID(emptyBlob)
	for _, line := range lines {
		content += line + "\x00" + string(id.Bytes())
	}
	return content
}

func TestTreesAreJudgedAsGitJudgesThem(t *testing.T) {
	trees := []string{
		tree("100644 a", "100755 b", "120000 c", "160000 d"),
		tree("100644 b", "100644 a"), tree("100644 a", "120000 a"), tree("100644 a", "100644 a.b", "40000 a"),
		tree("0100644 a"), tree("100644 a")[:20], "100644 a\x00" + strings.Repeat("\x00", 20),
		tree("120000 .gitmodules"), tree("120000 GITMOD~1"), tree("120000 gi7eb~12"), tree("120000 .gitmodules ."),
	}
	for _, name := range []string{
		".", "..", "a/b", "", ".git", ".GiT", "git~1", ".git. ", ".git::$INDEX_ALLOCATION", `a\.git`, ".g\u200cit",
		".git\xff", "...", ".gitx", "git~2", ".github", "é", `a\b`,
	} {
		trees = append(trees, tree("100644 "+name))
	}
	for _, content := range trees {
		err := Tree(gitobject.SHA1, []byte(content))
		if (err == nil) != gitAccepts(t, "tree", content, "") {
			t.Errorf("for %q got %v, unlike Git", content, err)
		}
	}
}

func TestCommitsAreJudgedAsGitJudgesThem(t *testing.T) {
	const good = "tree 4b825dc642cb6eb9a060e54bf8d69288fbee4904\n" +
		"author A <a@b> 1 +0000\ncommitter C <c@d> 2 -0100\n\nSubject\n"
	for _, change := range [][2]string{
		{"", ""}, {"\n\nSubject", ""}, {"\n\nSubject\n", ""}, {"\n\n", "\ngpgsig a\n tree b\n\n"}, {"A <", "\xe9 <"},
		{"tree 4", "tree "}, {"author", "parent x\nauthor"}, {"author", "writer"}, {"A <", "<"}, {"A <", "A<"},
		{"A <", "A> <"}, {" 1 ", " 01 "}, {" 1 ", " 99999999999999999999 "}, {"+0000", "+00"}, {"Subject", "a\x00b"},
		{"committer", "author B <a@b> 1 +0000\ncommitter"},
	} {
		content := strings.Replace(good, change[0], change[1], 1)
		err := Commit(gitobject.SHA1, []byte(content))
		if (err == nil) != gitAccepts(t, "commit", content, "") {
			t.Errorf("for %q got %v, unlike Git", content, err)
		}
	}
}

func TestSubmodulesAreJudgedAsGitJudgesThem(t *testing.T) {
	files := []string{`[submodule "../x"] path = x`, `[submodule "a\\..\\x"] path = x`, `[submodule "a..b"] path = x`}
	for _, setting := range []string{
		"path = -x", "update = !x", "update = rebase", "url = -x", "url = ../x", "url = ../../:x", "url = ..//x",
		"url = ./%0ax", "url = https://host/x", "url = https:///x", "url = https://host/%0ax", "url = http::host/x",
		"url = http::https://host/x", "url = git@host:x",
	} {
		files = append(files, "[submodule \"x\"]\n"+setting+"\n")
	}
	for _, content := range files {
		err := ContentCheck(".gitmodules")([]byte(content))
		if (err == nil) != gitAccepts(t, "blob", content, `printf '100644 blob %s\t.gitmodules\n' $id | git mktree`) {
			t.Errorf("for %q got %v, unlike Git", content, err)
		}
	}
}

func FuzzChecks(f *testing.F) {
	f.Add([]byte(tree("100644 a", "40000 b")))
	f.Add([]byte("tree " + emptyBlob + "\nparent " + emptyBlob + "\n"))
	f.Add([]byte("[submodule \"x\"]\nurl = ../x"))
	f.Fuzz(func(t *testing.T, content []byte) {
		_ = checkModules(content)
		if Commit(gitobject.SHA1, content) == nil && Tree(gitobject.SHA1, content) == nil {
			t.Errorf("%q passes both as a commit and as a tree", content)
		}
	})
}
