package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/tests/rig"
)

func TestRunTakesItsCommandWithoutADash(t *testing.T) {
	for typed, want := range map[string]string{
		"run --rm -it alpine sh":           "run --rm -it alpine -- sh",
		"-q run -e A=1 alpine -w /a ls -t": "-q run -e A=1 alpine -w /a -- ls -t",
		"run node node --version":          "run node -- node --version",
		"ssh dev ls -l":                    "ssh dev -- ls -l",
		// These stay as they are, and the last two are then refused.
		"run alpine":                   "",
		"run -- ls -l":                 "",
		"run a b c -- true":            "",
		"run alpine ./x --net none":    "",
		"run alpine ./x --net=none -v": "",
	} {
		if want == "" {
			want = typed
		}
		rig.Equal(t, typed, strings.Join(supplyDash(Root(), strings.Fields(typed)), " "), want)
	}
}

func TestWhatDockerHasAndMirageLacksSaysWhatToType(t *testing.T) {
	for typed, want := range map[string]string{
		"load -i app.tar":          "`mirage image import FILE NAME`",
		"image load":               "`mirage image import FILE NAME`",
		"images python":            "`mirage images | grep NAME`",
		"container ls -a":          "`mirage ls`",
		"container kill a":         "`mirage kill`",
		"container prune":          "`mirage rm NAME…`",
		"create --name a alpine":   "`mirage create NAME --image SOURCE --start`",
		"run -m 1g alpine":         "--memory",
		"pull --platform x alpine": "--arch amd64",
		"set a -p 80":              "`mirage forward NAME",
		"clone a b --copy-in x:/y": "`mirage cp",
		"create a -d":              "--service main",
		"create a --restart no":    "--autostart",
		"run --add-host a:b x":     "/etc/hosts",
		"logs a --since 1m":        "-n",
		"stop -t 5 a":              "--force",
		"ps --format x":            "--json",

		"builder prune":                  "`mirage prune`",
		"image build -t a --ssh default": "--secret",
		"build -t a --progress plain --load --secret id=a,src=b": "`mirage secret set NAME --host HOST`",
		"build -t a https://a.test/a.git":                        "Clone",
	} {
		root := Root()
		root.SetArgs(strings.Fields(typed))
		root.SetOut(io.Discard)
		rig.Contains(t, errdefs.From(root.Execute()).Hint, want)
	}
}
