package dockerfile_test

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
)

type refusal struct {
	text string
	code api.Code
	want string
}

func TestParseRefusesInAnUnusedStage(t *testing.T) {
	const unsupported, invalid = api.CodeUnsupported, api.CodeInvalidArgument
	for _, c := range []refusal{
		{"RUN --mount=type=ssh,id=$A true", unsupported, "RUN --mount=type=ssh is not supported"},
		{"RUN --security=insecure true", unsupported, "RUN --security"},
		{"RUN --device=gpu true", unsupported, "RUN --device"},
		{"RUN --network=host true", unsupported, "RUN --network=host"},
		{"ADD https://example.com/a.git#$TAG /a", unsupported, "ADD of a Git repository"},
		{"ADD git@example.com:a/b /a", unsupported, "ADD of a Git repository"},
		{"ADD --keep-git-dir $URL /a", unsupported, "ADD of a Git repository"},
		{"FROM --platform=windows/amd64 x", unsupported, `the platform "windows/amd64"`},
		{"FROM --platform=linux/ x", invalid, `"linux/" is not a platform`},
		{"RNU true", invalid, "unknown instruction: RNU (did you mean RUN?)"},
		{"COPY --chwon=1 a b", invalid, "unknown flag: --chwon"},
		{"ENV --unset A", invalid, "unknown flag: --unset"},
		{"RUN --mount=type=nfs,target=/a true", invalid, `unsupported mount type "nfs"`},
		{"RUN --mount=type=tmpfs,target=/a/.. true", invalid, "a tmpfs mount cannot cover /"},
		{"RUN --mount=type=cache,target=/a,mode=17777 true", invalid, "the mode of a mount is 17777"},
		{"RUN []", invalid, "RUN has no command"},
		{"RUN <<END", invalid, "unterminated heredoc"},
		{"RUN echo caf\xe9", invalid, "the instruction is not UTF-8"},
		{"COPY --from=$A a b", invalid, "COPY --from cannot use a variable"},
		{"COPY https://example.com/a b", invalid, "COPY cannot download"},
		{"COPY --chmod=999 a b", invalid, "--chmod=999 is not a mode"},
		{"COPY --chmod=17777 a b", invalid, "--chmod=17777 is not a mode"},
		{"COPY --chown=a:b:c a b", invalid, "--chown=a:b:c is not USER"},
		{"COPY ['a', 'b']", invalid, `"[a," is a malformed pattern`},
		{"COPY <<../a /b/\n../a", invalid, `"../a" cannot name a here-document`},
		{"ADD --checksum=sha256:12 https://example.com/a b", invalid, `"sha256:12" is not a checksum`},
		{"ADD --checksum=sha256:12 a b", invalid, "ADD --checksum needs exactly one source"},
		{"ADD https:///a b", invalid, "ADD has a malformed URL"},
		{"EXPOSE 80 # web", invalid, `"#" is not a port`},
		{"EXPOSE 65536", invalid, `"65536" is not a port`},
		{"EXPOSE 9-8", invalid, `"9-8" is not a port`},
		{"EXPOSE 80/http", invalid, `"80/http" is not a port`},
		{"STOPSIGNAL SIGNOPE", invalid, `"SIGNOPE" is not a signal`},
		{"ONBUILD FROM x", invalid, "FROM isn't allowed"},
		{"SHELL bash -c", invalid, "SHELL requires"},
	} {
		t.Run(c.text, func(t *testing.T) {
			_, err := dockerfile.Parse("Dockerfile", []byte(lines("FROM x", "", c.text, "FROM x")))
			refused(t, err, c.code, "Dockerfile:3: "+c.want)
		})
	}
}

func TestPlanRefuses(t *testing.T) {
	const unsupported, invalid = api.CodeUnsupported, api.CodeInvalidArgument
	for _, c := range []refusal{
		{"", invalid, ":1: file with no instructions"},
		{"ARG A", invalid, " has no FROM"},
		{"RUN true\nFROM x", invalid, ":1: RUN stands before the first FROM"},
		{"F\x00R\x00O\x00M\x00", invalid, " is not text"},
		{"# syntax=example.com/other:1\nFROM x", unsupported, `:1: the frontend "example.com/other:1"`},
		{"FROM x\nARG T=ssh\nRUN --mount=type=$T true", unsupported, ":3: RUN --mount=type=ssh"},
		{"FROM x\nARG U=git://example.com/a\nADD $U /", unsupported, ":3: ADD of a Git"},
		{"ARG P=darwin/arm64\nFROM --platform=$P x", unsupported, `:2: the platform "darwin/arm64"`},
		{"FROM --platform=linux/arm/v7 x", unsupported, `:1: the platform "linux/arm/v7"`},
		{"FROM --platform=$UNSET x", invalid, `:1: "" is not a platform`},
		{"FROM x:$UNSET", invalid, `:1: FROM x:$UNSET gives "x:"`},
		{"FROM mac", unsupported, `:1: a build with the macos image "mac"`},
		{"FROM x\nCOPY --from=missing a b", api.CodeNotFound, ":2: no such image Pull it."},
		{"FROM missing AS a\nFROM a", api.CodeNotFound, ":1: no such image"},
		{"FROM x\nRUN --mount=target=. true", invalid, ":2: a bind mount cannot cover /"},
		{"FROM x\nENV A=${B:?needed}", invalid, `:2: failed to process "${B:?needed}": B: needed`},
		{"FROM x\nENV $UNSET=1", invalid, `:2: "" cannot be the name of a variable`},
		{"FROM x\nVOLUME $UNSET", invalid, ":2: VOLUME has an empty path"},
		{"FROM x\nCOPY --from=1 a b", invalid, ":2: there is no stage 1"},
		{"FROM x AS a\nCOPY --from=a a b", invalid, `:2: the stage "a" depends on itself`},
		{"FROM x AS a\nCOPY --from=b a b\nFROM a AS b", invalid, `:2: the stage "b" is used before it is defined`},
		{"FROM ssh-trigger", unsupported, `:1: ONBUILD "RUN --mount=type=ssh true" of the base: RUN --mount`},
		{"FROM from-trigger", invalid, `:1: ONBUILD "FROM other" of the base: FROM is not allowed`},
		{"FROM triggers", unsupported, `:1: ONBUILD "COPY --from=tools /a /a" of the base: the use of "tools"`},
	} {
		t.Run(c.text, func(t *testing.T) {
			_, err := tryPlan(c.text, withArgs())
			refused(t, err, c.code, "Dockerfile"+c.want)
			if strings.Count(err.Error(), "Dockerfile") != 1 {
				t.Errorf("not one place in %q", err)
			}
		})
	}
}

func TestBadOptions(t *testing.T) {
	_, err := tryPlan("FROM x AS builder\nFROM x AS test", dockerfile.Options{Target: "biulder"})
	refused(t, err, api.CodeNotFound, `Did you mean builder? Its stages are builder, test.`)
	_, err = tryPlan("FROM x", withArgs("A"))
	refused(t, err, api.CodeInvalidArgument, "KEY=VALUE")
	_, err = tryPlan("FROM x", withArgs("A=\xff"))
	refused(t, err, api.CodeInvalidArgument, "is not text")
}

func TestDirectivesAndComments(t *testing.T) {
	for _, frontend := range []string{
		"docker/dockerfile", "docker/dockerfile:1.7-labs", "docker.io/docker/dockerfile-upstream:master",
		"localhost:5000/docker/dockerfile:1@sha256:12",
	} {
		plan := planOf(t,
			"# syntax="+frontend, "# escape=`", "# check=error=true", "",
			"from x",
			"# check=skip=all",
			"ENV A=c:\\dir `",
			"# caf\xe9",
			"  B=`$A",
		)
		step := lastStep(plan)
		equal(t, step.Config.Process.Env, []string{defaultPath, `A=c:\dir`, "B=$A"})
		equal(t, step.Line, 7)
		equal(t, step.Text, "ENV A=c:\\dir   B=`$A")
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := lines("# escape=`", "FROM x", "ENV A=é `", " B=2", "RUN <<END", "#!/bin/sh", "END", "COPY <<a /", "$A", "a")
	want := planOf(t, clean)
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	equal(t, err, nil)
	for name, text := range map[string]string{
		"BOM":              "\ufeff" + clean,
		"CRLF":             windows,
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16":           utf16,
		"no last line end": strings.TrimSuffix(clean, "\n"),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := tryPlan(text, withArgs())
			equal(t, err, nil)
			equal(t, got, want)
		})
	}
}
