package redact

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const noLimit = 1 << 20

// In these tables, «…» is what must be redacted.
var marked = regexp.MustCompile(`(?s)«(.*?)»`)

func given(example string) string  { return marked.ReplaceAllString(example, "$1") }
func wanted(example string) string { return marked.ReplaceAllString(example, Mark) }

func each(words []string, change func(string) string) []string {
	changed := make([]string, len(words))
	for i, text := range words {
		changed[i] = change(text)
	}
	return changed
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// simpleCommands have no shell syntax, so each is an argv too.
const simpleCommands = `
curl -u a:«pw» https://x.test
curl -ua:«pw» x
curl -fsSLu a:«pw» x
curl -sua:«pw» x
curl x --user a:«p:w»
curl --user=a:«pw» x
curl -U a:«pw» -Ub:«pw» --proxy-user c:«pw» --proxy-user=d:«pw» --proxy-u e:«pw» x
curl -u «key»: x
curl -b «id=1» --cookie «id=1» --oauth2-bearer «pw» -E me.pem:«pw» --pass «pw» x
curl -x a:«pw»@proxy:3128 b:«pw»@x.test/a
curl -HX-Api-Key:«pw» -H Cookie:«id=1» --header token:«pw» x
/usr/bin/curl -u a:«pw» x
sudo -u app env A=1 timeout 5 curl -u a:«pw» x
mysql -uroot -p«pw» db
mysql -u mysql -Bp«pw»
sudo -u mysql mysqldump -p«pw» db
mariadb --password=«pw» db
mariadb-dump -p«pw» db
mysqladmin -u root password «pw»
docker exec -it mysql mysql -p«pw»
kubectl exec db -- mysql -p«pw»
exec mysql -p«pw»
ssh -p 22 box mysql -p«pw»
sshpass -p «pw» ssh -p 22 box
sshpass -p«pw» scp -p a b
sshpass -P prompt -p «pw» ssh box sshpass -p «pw» ssh -p 22 inner
redis-cli -h db -a «pw» ping
redis-cli --pass «pw» ping
redis-cli AUTH «pw»
redis-server --requirepass «pw»
docker login -u me -p «pw» registry.test
docker --config /c login -p«pw»
podman login --password «pw» registry.test
helm registry login r.test -p «pw»
skopeo copy --src-creds me:«pw» docker://a docker://b
wget --user me --password «pw» --http-password=«pw» --proxy-password «pw» x
mongosh -u me -p «pw» db
openssl rsa -passin pass:«pw» -passout=pass:«pw» -in key.pem
openssl enc -aes-256-cbc -pass pass:«pw»
openssl enc -k «pw»
keytool -list -storepass «pw»
ldapsearch -xw «pw»
smbclient //a/b -U me%«pw»
unzip -qP «pw» a.zip
7z x -p«pw» a.7z
sqlcmd -U sa -P «pw»
env PGPASSWORD=«pw» psql
env MYSQL_PWD=«pw» SSHPASS=«pw» REDISCLI_AUTH=«pw» DB_PASS=«pw» SECRET_KEY_BASE=«pw» make
docker run -e POSTGRES_PASSWORD=«pw» --env=API_KEY=«pw» -p 5432:5432 postgres
java -Dspring.datasource.password=«pw» -jar a.jar
mount -o user=me,password=«pw» //a/b /mnt
aws configure set aws_secret_access_key «pw»
psql postgres://me:«pw»@db:5432/app
psql postgres://me:«p@w»@db/app
psql postgres://me:«ab/c+d=»@db/app
redis-cli -u redis://:«pw»@db
git clone https://«token»@x.test/a
git clone https://«token»:x-oauth-basic@x.test/a
echo «ghp_0123456789abcdefghij» «eyJhbGciOiJFZERTQSJ9.eyJzdWIiOiJhIn0.c2ln»

mkdir -p x
docker run -p 80:80 -u 1000:1000 nginx
docker run --name mongo -p 27017:27017 mongo
docker run --name mysql -p3306:3306 mysql
docker run --name login -p 80:80 app
docker exec -it mongo mkdir -p /data
docker login -u me --password-stdin registry.test
docker run -v secrets:/run/secrets token:latest
sudo -u mysql mkdir -pv /var/lib/mysql
id -u
git push -u origin main
git clone ssh://git@x.test:22/a git@x.test:a/b
ssh -p 22 box
ssh mongo -p 2222
sshpass -f file ssh -p 22 box
sshpass -e ssh -p 22 box
mysql -u root -p db
mysql -P3306 -uphil -h db
psql -p 5432 -U me --no-password db
redis-cli -p 6379 get a
curl -u me -b jar.txt -oout:put -A agent:1 http://web:8080/a@b
curl -H Accept:text/plain https://x.test/@me
skopeo inspect docker://alpine:3@sha256:abc
openssl rsa -passin env:PW -pass file:pw.txt
ffmpeg -pass 1 -i a.mp4
npm run token:refresh
env PWD=/src BYPASS=1 TOKENIZERS_PARALLELISM=false PASSWORD_FILE=/run/pw app --max-tokens 5
grep -r password /etc/passwd
unzip -p a.zip
`

func examples() []string {
	return slices.DeleteFunc(strings.Split(simpleCommands, "\n"), func(line string) bool { return line == "" })
}

func checkLine(t *testing.T, example string) {
	t.Helper()
	if got := Line(given(example), noLimit); got != wanted(example) {
		t.Errorf("\ngot  %s\nwant %s", got, wanted(example))
	}
}

func checkArgv(t *testing.T, example ...string) {
	t.Helper()
	if got := Argv(each(example, given), noLimit); !slices.Equal(got, each(example, wanted)) {
		t.Errorf("\ngot  %q\nwant %q", got, each(example, wanted))
	}
}

func TestOnlyCredentialsAreRedactedInEveryForm(t *testing.T) {
	for _, example := range examples() {
		checkLine(t, example)
		checkLine(t, "cd /src && "+example+" 2>&1 | tail; mkdir -p x")
		checkLine(t, `bash -lc "sh -c '`+example+`'"`)
		checkLine(t, "# don't\nout=$("+example+")\n")
		checkArgv(t, strings.Fields(example)...)
		checkArgv(t, "sh", "-c", example)
	}
}

func TestShellSyntax(t *testing.T) {
	for _, example := range []string{
		`curl -u 'a:«p w;&»' x`,
		`curl -u "a:«p\"w»" x`,
		`curl "-u" a:«p\ w» x`,
		"curl -s \\\n  -u \\\n  a:«pw» x",
		"curl -s \\\r\n  -u a:«pw»\r\nls -u a:b",
		`curl x 2>&1 -u a:«pw»>out`,
		`mysql -p'«p w»'«more» db`,
		`mysql -p'«never closed»`,
		`mysql db; mkdir -pv x`,
		`mysql -p"$(cat /run/pw)" db`,
		"curl -u \"a:«pw»`rm -r /src`\" x",
		`sshpass -p '' ssh box`,
		`PGPASSWORD='«p w»' psql`,
		`export "API_TOKEN=«p w»"; make`,
		`sh -c "PGPASSWORD=\"«p w»\" psql -l"`,
		`sh -c 'TOKEN=«pw»;make'`,
		`ssh box 'PGPASSWORD=«pw» psql -l'`,
		`curl -H 'Authorization: Bearer «pw»' -H "authorization: Basic «pw»" -H 'Authorization: «pw»' x`,
		`curl -H 'Cookie: «a=1; b=2»' -H 'X-API-Key: «pw»' -H 'PRIVATE-TOKEN: «pw»' -H 'Accept: a/b' x`,
		`wget --header='Cookie: «a=1; b=2»' x`,
		`git -c http.extraHeader='Authorization: Basic «pw»' fetch`,
		`curl 'https://x.test/?a=1&access_token=«pw»&b=2'`,
		`curl -d '{"user": "me", "password": "«p\"w»", "api_key":"«pw»"}' x`,
		`app 'Server=db;Password=«p w»;Database=a'`,
		`python -c "connect(host='db', password='«p w»')"`,
		`mysql -e "CREATE USER a IDENTIFIED BY '«p w»'"`,
		`echo -n «pw» | docker login -u me --password-stdin`,
		`docker login --password-stdin <<< '«pw»'`,
		`echo «root:pw» | chpasswd; echo done`,
		`{ echo «root:pw» | chpasswd; }`,
		`htpasswd -cb users ann «pw»; htpasswd users bob`,
		`vault login «hvs.x»; GH_PAT=«x» GH_PATH=y make`,
		`echo «pw» | sudo -S ls`,
		"cat > a.yml <<EOF\nit's: here\npassword: '«p w»'\nuser: me\nEOF",
		`read -p "Password: " x; echo "done"`,
		`grep "token=" file "other"`,
		`git commit -m "Fix the bearer token's check" -u`,
	} {
		checkLine(t, example)
	}
}

func TestAnArgumentIsOneValue(t *testing.T) {
	checkArgv(t, "curl", "-u", "a:«p w'; $(x)»", "x")
	checkArgv(t, "env", "PGPASSWORD=«p w&x»", "psql")
	checkArgv(t, "wget", "--password=«p w»", "--header", "Cookie: «a=1; b=2»")
	checkArgv(t, "mysql -p«pw» db")
}

func TestMessagesStayReadable(t *testing.T) {
	for _, example := range []string{
		`"curl -u a:«pw» -H \"Cookie: «id=1»\" x" is not a valid name`,
		"mysql -p«pw» db: command not found",
		"can't run `sshpass -p «pw» ssh box`",
		`Get "https://me:«pw»@x.test/token": connection refused`,
		"fetch the token: connection refused",
		"open /home/me/secrets: permission denied",
		"the bearer token is refused: it has expired",
	} {
		if got := Message(given(example), noLimit); got != wanted(example) {
			t.Errorf("\ngot  %s\nwant %s", got, wanted(example))
		}
	}
}

func TestALimitNeverExposesTheStartOfACredential(t *testing.T) {
	const line = "git clone https://me:QQQQQQ@x.test ghp_QQQQQQQQQQQQQQQQQQQQ"
	for limit := range len(line) {
		if got := Line(line, limit) + Argv([]string{line}, limit)[0]; strings.Contains(got, "Q") {
			t.Errorf("limit %d: %s", limit, got)
		}
	}
	if got := Line(line, 9); got != "git clone" {
		t.Errorf("got %q", got)
	}
}

func TestNoPasswordSurvivesAnyNesting(t *testing.T) {
	ways := [][]string{
		{"curl", "-u", "a:"}, {"mysql", "-p"}, {"sshpass", "-p", ""}, {"env", "PGPASSWORD="},
		{"wget", "--password="}, {"openssl", "-passin", "pass:"}, {"redis-cli", "-a", ""},
	}
	rapid.Check(t, func(t *rapid.T) {
		argv := slices.Clone(rapid.SampledFrom(ways).Draw(t, "way"))
		argv[len(argv)-1] += rapid.StringMatching("Q[Q \n'\"\\\\$()`;&|<>#:=@-]{0,12}Q").Draw(t, "password")
		for range rapid.IntRange(0, 3).Draw(t, "depth") {
			argv = []string{"sh", "-c", strings.Join(each(argv, quote), " ")}
		}
		line := strings.Join(each(argv, quote), " ")
		if got := Line(line, noLimit) + strings.Join(Argv(argv, noLimit), " "); strings.Contains(got, "Q") {
			t.Fatalf("%s became %s", line, got)
		}
	})
}

// FuzzLine checks that redacting only ever replaces parts of a text, and that any
// text is hidden when it is given as a password.
func FuzzLine(f *testing.F) {
	for _, example := range examples() {
		f.Add(given(example))
	}
	f.Add("a \"$(b `c` 'd\\\n")
	f.Fuzz(func(t *testing.T, text string) {
		if len(text) > noLimit/8 {
			return
		}
		for _, got := range []string{Line(text, noLimit), Message(text, noLimit), Argv([]string{text}, noLimit)[0]} {
			rest := text
			for kept := range strings.SplitSeq(got, Mark) {
				_, after, found := strings.Cut(rest, kept)
				if !found {
					t.Fatalf("%q became %q", text, got)
				}
				rest = after
			}
		}
		got := Line("mysql -p"+quote("x"+text), noLimit)
		if left := strings.Trim(strings.ReplaceAll(strings.TrimPrefix(got, "mysql -p"), Mark, ""), `'\`); left != "" {
			t.Fatalf("the password %q became %q", text, got)
		}
	})
}
