package workspace_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func TestAWorkspaceTakesWhatGitWould(t *testing.T) {
	b := newBench(t)
	p := b.pairOf(t, gittest.Folder(t, b.dir, `git init -q; mkdir build src secret empty
		printf 'build/\n*.log\n' > .gitignore; echo own > .git/info/exclude
		echo x | tee src/a build/out build/kept x.log own secret/key test.pem > /dev/null
		git add .gitignore src test.pem; git add -f build/kept; git commit -qm first
		echo x | tee untracked .env src/key.pem 'é "odd"
name' > /dev/null
		ln -s /etc/passwd link; printf '#!/bin/sh\n' > run; chmod 700 run; mkfifo pipe
		ln .env second-name; touch -t 200101010000 src/a`))
	notices := p.fill("secret/")

	got := readTree(t, p.guest)
	rig.Equal(t, "the guest's files", got.paths(),
		".gitignore build/kept link run src/a test.pem untracked é \"odd\"\nname")
	rig.Equal(t, "a link", got["link"].content, "/etc/passwd")
	rig.Equal(t, "modes and times", p.inGuest("test -x run; test ! -x src/a; date -r src/a +%Y"), "2001\n")
	rig.Contains(t, strings.Join(notices, " "), `credential files: ".env", "second-name", "src/key.pem"`)
	rig.Equal(t, "the first diff", p.diff(), "")
}

func TestASubfolderKeepsTheRulesFromAboveIt(t *testing.T) {
	b := newBench(t)
	top := gittest.Folder(t, b.dir, `git init -q; mkdir -p apps/web; echo x > apps/web/a
		printf 'node_modules\n/apps/web/dist\n/b\n' > .gitignore; echo 'web/tmp' > apps/.gitignore`)
	p := b.pairOf(t, filepath.Join(top, "apps", "web"))
	p.fill()
	p.inGuest("test ! -e .git; mkdir node_modules dist; echo x | tee node_modules/m dist/d tmp b > /dev/null")
	rig.Equal(t, "the diff", p.diff(), "added b")
}

func TestAWorkspaceTakesThePlaceOfTheImagesFiles(t *testing.T) {
	b := newBench(t)
	p := b.pairOf(t, gittest.Folder(t, b.dir, "echo deps > .gitignore; mkdir d; echo new | tee a d/x f > /dev/null"))
	p.inGuest("mkdir deps f old; echo old | tee a d deps/kept f/x old/extra > /dev/null")
	rig.Contains(t, strings.Join(p.fill(), " "), `"old/extra"`)
	rig.Equal(t, "the guest's files", readTree(t, p.guest).paths(), ".gitignore a d/x deps/kept f")
	rig.Equal(t, "the first diff", p.diff(), "")
}

func TestADiffFindsEveryKindOfChange(t *testing.T) {
	p := newPair(t, `for f in edited moved gone mode touched same-size to-link; do seq 20 | sed s/^/$f/ > $f; done
		mkdir dir; echo x > dir/in; echo x > file; echo '*.o' > .gitignore`, "out")
	p.inGuest(`echo more >> edited; mv moved there; rm gone; chmod +x mode; touch touched x.o out
		cp -p same-size /tmp/$$; tr 1 2 < /tmp/$$ > same-size; touch -r /tmp/$$ same-size; rm /tmp/$$
		rm to-link; ln -s edited to-link; rm -r dir file; echo y > dir; mkdir file; echo z > file/in
		printf '\0\1\2' > binary; : > empty`)
	rig.Equal(t, "the diff", p.diff(), "added binary, added dir, deleted dir/in, modified edited, added empty, "+
		"deleted file, added file/in, deleted gone, modified mode, modified same-size, renamed moved there, "+
		"modified to-link")
	rig.Equal(t, "some paths", p.diff("./dir/", p.guest+"/there", "e*y"),
		"added dir, deleted dir/in, added empty, renamed moved there")

	p.inGuest("rm x.o out")
	p.apply()
	sameTree(t, "the host after an apply", readTree(t, p.host), readTree(t, p.guest))
}

func TestAFileThatIsIgnoredLaterIsNotDeleted(t *testing.T) {
	p := newPair(t, "echo 1 | tee a b c > /dev/null")
	p.inGuest("printf 'a\nb\n' > .gitignore; echo 2 > b")
	rig.Equal(t, "the diff", p.diff(), "added .gitignore, modified b")

	p.onHost("mkdir -p $HOME/.config/git; echo c > $HOME/.config/git/ignore; echo private > c")
	rig.Equal(t, "the sync", p.sync().files, "")
	rig.Equal(t, "the guest's file", p.inGuest("cat c"), "1\n")
}

func TestAGuestThatDeletesTheFolderHasDeletedEachFile(t *testing.T) {
	p := newPair(t, "mkdir d; echo 1 > a; echo 2 > d/b")
	p.inGuest(`rm -r "$PWD"`)
	rig.Equal(t, "the diff", p.diff(), "deleted a, deleted d/b")
}

func TestPathsOutsideTheWorkspaceAreRefused(t *testing.T) {
	for _, path := range []string{"", "..", "../x", "a/../../x", "/etc", "/workspace2"} {
		_, err := workspace.Select(vm.Workspace{Host: "/home/me/app", Guest: "/workspace"}, []string{path})
		rig.Equal(t, "the refusal of "+path, errdefs.Is(err, api.CodeInvalidArgument), true)
	}
}
