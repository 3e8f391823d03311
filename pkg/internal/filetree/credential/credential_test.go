package credential

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

func newFinder(t *testing.T, ledger Ledger, more ...string) *Finder {
	t.Helper()
	finder, err := NewFinder(append(config.Defaults().CredentialFiles, more...), ledger)
	if err != nil {
		t.Fatal(err)
	}
	return finder
}

func expect(t *testing.T, top string, paths []string, want string) {
	t.Helper()
	var got []string
	for _, path := range paths {
		got = append(got, strings.TrimPrefix(path, top+"/"))
	}
	if !slices.Equal(got, slices.Sorted(slices.Values(strings.Fields(want)))) {
		t.Errorf("got %q, want %s", got, want)
	}
}

const pemFiles = `body=$(head -c 90 /dev/zero | base64)
pem() { printf -- '-----BEGIN %s-----\n%s\n-----END %s-----\n' "$1" "$body" "$1"; }
`

func TestTheUsualCredentialsAndNoOthers(t *testing.T) {
	const hidden = ".env .ENV.Local api/.env.production prod.env .envrc .npmrc a/.netrc .aws/credentials id_ed25519 " +
		"deploy_key tls/server.key .ssh/anything secrets/db.txt .envs/.production/.django"
	const shown = ".env.example .env.local.sample example.env environment.go id_ed25519.pub credentials " +
		"node_modules/pkg/.npmrc .venv/site-packages/x/test.key py/.env/bin/activate .git/refs/heads/fix_key"
	top := gittest.Folder(t, t.TempDir(), pemFiles+`git init -q
		for path in `+hidden+" "+shown+`; do mkdir -p "$(dirname $path)"; echo secret > $path; done
		(echo '# Issuer'; pem CERTIFICATE; pem CERTIFICATE) > chain.pem
		(pem CERTIFICATE; pem 'RSA PRIVATE KEY') > both.pem
		(pem CERTIFICATE; echo password) > more.pem
		pem 'EC PRIVATE KEY' > signing
		echo "{\"private_key\": \"$(pem 'PRIVATE KEY')\"}" > robot.json
		(echo Like this:; pem 'PRIVATE KEY') > howto.txt
		pem 'OPENSSH PRIVATE KEY' > github; seq 100 > diary; chmod 600 github diary`)
	found := newFinder(t, Ledger(t.TempDir()), "secrets/").Scan(top, "")
	expect(t, top, found.Files, hidden+" both.pem more.pem github signing robot.json")
}

func TestACredentialIsFoundUnderItsOtherNames(t *testing.T) {
	top := gittest.Folder(t, t.TempDir(), `mkdir api conf; echo secret | tee conf/prod .netrc conf/plain > .env.example
		ln -s ../conf/prod api/.env; ln .netrc conf/twin; ln -s .env.example .env`)
	finder := newFinder(t, Ledger(t.TempDir()))
	found := finder.Scan(top+"/conf", top)
	expect(t, top, found.Files, "conf/prod conf/twin")
	expect(t, top, finder.Scan(top+"/conf/prod", top).Files, "conf/prod")
	expect(t, top, finder.Scan(top, "").Files, ".netrc conf/prod conf/twin")
	if newFinder(t, "", found.AliasGlobs()...).Check(top+"/conf/prod", FileFacts{}) != File {
		t.Error("the globs do not name the alias")
	}
}

func TestTrackedFilesStayButAGuestCannotForgeThat(t *testing.T) {
	top := gittest.Folder(t, t.TempDir(), `git init -q; echo public | tee .npmrc > .env.test; git add .
		echo edited >> .npmrc; mkdir api; echo secret | tee .env > api/.env`)
	ledger := Ledger(t.TempDir())
	found := newFinder(t, ledger).Scan(top, "")
	expect(t, top, found.Files, ".env api/.env")
	expect(t, top, found.Tracked, ".env.test .npmrc")

	if err := ledger.NoteWritable(top, found.Tracked); err != nil {
		t.Fatal(err)
	}
	gittest.Sh(t, top, `forge() { git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),.env; }
		forge; echo own > .env.ci; git add .env.ci; cd api; git init -q; forge`)
	found = newFinder(t, ledger).Scan(top, "")
	expect(t, top, found.Files, ".env api/.env")
	expect(t, top, found.Tracked, ".env.ci .env.test .npmrc")

	// Nor does it help to reach the forged index by a path that the ledger does not have.
	outside := gittest.Folder(t, t.TempDir(), "ln -s "+top+" link; cd link; "+
		"mv api/.git .git/forged; echo gitdir: $OLDPWD/link/.git/forged > api/.git")
	expect(t, top, newFinder(t, ledger).Scan(top, outside).Files, ".env api/.env")
}

func TestTokensInGitsSettings(t *testing.T) {
	const token = "ghp_0123456789abcdefghij"
	for setting, want := range map[string]string{
		"remote.o.url https://me:" + token + "@example.com/a":         "remote.o.url=https://example.com/a",
		"remote.o.pushurl https://" + token + "@example.com/a":        "remote.o.pushurl=https://example.com/a",
		"url.https://x:" + token + "@example.com/.insteadOf short:":   "url.https://example.com/.insteadof=short:",
		"http.https://example.com/.extraheader 'Auth: " + token + "'": "",
		"credential.helper '!echo password=" + token + "'":            "",
		"remote.o.url https://example.com/a?private_token=" + token:   "remote.o.url=https://example.com/a",
		"http.proxy me:" + token + "@proxy:8080":                      "http.proxy=proxy:8080",
		"github.token " + token:                                       "",
	} {
		top := gittest.Folder(t, t.TempDir(), "git init -q; git config "+setting)
		expect(t, top, newFinder(t, "").Scan(top, "").GitConfigs, ".git/config")
		content, err := ReadWithoutTokens(filepath.Join(top, ".git/config"))
		list := gittest.Command(t, top, "git", "config", "--file=-", "--list")
		list.Stdin = strings.NewReader(string(content))
		left, listErr := list.Output()
		isClean := !strings.Contains(string(left), token) && strings.Contains(string(left), want)
		if err != nil || listErr != nil || !isClean {
			t.Errorf("%s: left %q, %v and %v", setting, left, err, listErr)
		}
	}

	top := gittest.Folder(t, t.TempDir(), `git init -q; git remote add a ssh://git@example.com/a
		git remote add b https://me@example.com/b; git remote add c https://x:mirage-secret-0a@example.com/c
		git remote add d https://contoso-platform@example.com/d
		git remote add e ssh://jane_doe_smith_1234567@example.com/e
		git config credential.helper store; git config core.askpass ask`)
	expect(t, top, newFinder(t, "").Scan(top, "").GitConfigs, "")
}
