package build

import (
	"bufio"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

func TestSteps(t *testing.T) {
	t.Parallel()
	home := newProject(t)
	for name, test := range map[string]func(*testing.T, project){
		"mounts":                testMounts,
		"nothing of the VM":     testNothingOfTheBuilderStays,
		"a failure":             testFailure,
		"an interruption":       testInterruption,
		"a VM and its snapshot": testFromVM,
		"an agent":              testAgent,
	} {
		t.Run(name, func(t *testing.T) { test(t, home.sub(t)) })
	}
}

func testMounts(t *testing.T, p project) {
	stored := p.Pipe(strings.NewReader("real-value"), "secret", "set", "NPM_TOKEN", "--host", "a.test",
		"--placeholder", "tk_{hex:16}")
	rig.Equal(t, "storing the secret", stored.Code, 0)
	p.write("src/[id].txt", "page\n")
	p.write("Dockerfile", `FROM default AS seed
RUN mkdir /seed && echo sown > /seed/file && ln -s /seed /link

FROM default
RUN --mount=type=bind,target=/ctx --mount=type=bind,source=src/[id].txt,target=/one/file \
    grep page /one/file && test -f /ctx/Dockerfile && ! touch /ctx/new
RUN --mount=type=cache,target=/work/src/cache --mount=type=bind,target=/work,rw \
    touch /work/new /work/src/cache/kept
RUN --mount=type=bind,target=/work --mount=type=cache,id=/work/src/cache,target=/c test ! -e /work/new -a -e /c/kept
RUN --mount=from=seed,source=/link,target=/s,rw --mount=type=cache,from=seed,source=/seed,target=/c \
    grep sown /s/file && grep sown /c/file && rm /s/file
RUN --mount=type=tmpfs,target=/small,size=1m ! head -c 2000000 /dev/zero > /small/file
RUN --mount=type=secret,id=npm-token,uid=7 --mount=type=secret,id=NPM_TOKEN,env=TOKEN --mount=type=secret,id=other \
    grep -x 'tk_[0-9a-f]*' /run/secrets/npm-token && test "$(stat -c %u:%a /run/secrets/npm-token)" = 7:400 && \
    grep -x "$TOKEN" /run/secrets/npm-token && test -z "$NPM_TOKEN" -a ! -e /run/secrets/other
USER 1234
RUN --mount=type=cache,target=/mine,uid=1234 touch /mine/file && echo by a user > /dev/stderr
`)
	p.build("mounts", "--secret", "NPM_TOKEN")
	p.check("mounts", `for path in /ctx /one /work /c /s /small /run/secrets /mine; do test ! -e $path; done`)

	p.write("Dockerfile", "FROM default\nRUN echo ran\nRUN --mount=type=secret,id=key,required true\n")
	refusal := p.Refused("invalid_argument", "build", p.dir, "-t", "mounts")
	rig.Contains(t, refusal, "Dockerfile:3", "secret set key")
	rig.Equal(t, "a step ran first", strings.Contains(refusal, "| ran"), false)
}

func testNothingOfTheBuilderStays(_ *testing.T, p project) {
	p.write("Dockerfile", `FROM default AS base
RUN set -e; test $$ = 1; test ! -e /dev/vdc; echo changed >> /etc/hosts; (sleep 0.5; touch /late) &
RUN sleep 1

FROM scratch AS bare
COPY --from=default /bin/busybox /busybox
RUN ["/busybox", "true"]

FROM base
RUN --mount=from=default,target=/before --mount=from=base,target=/after --mount=from=bare,target=/bare \
    test "$(ls -l /before/etc)" = "$(ls -l /after/etc)" && \
    test "$(ls /before)" = "$(ls /after)" && \
    test "$(stat -c %Y /before/etc)" = "$(stat -c %Y /after/etc)" && \
    test "$(echo /bare/*)" = /bare/busybox
`)
	p.build("clean")
}

func testFailure(t *testing.T, p project) {
	p.write("Dockerfile", `FROM default
ARG WORD=why
WORKDIR /src
RUN echo before > state
RUN echo during > state; printf 'it \033[2Jbroke\n' >&2; exit 3
`)
	failure := p.Refused("step_failed", "build", p.dir, "-t", "broken")
	rig.Contains(t, failure, "Dockerfile:5: RUN echo during", "exit code 3", `  | it \x1b[2Jbroke`)
	p.Refused("not_found", "image", "inspect", "broken")

	offered := regexp.MustCompile("`mirage (run build-step:[^`]*)`").FindStringSubmatch(failure)
	if offered == nil {
		t.Fatalf("no shell is offered:\n%s", failure)
	}
	shell := p.Pipe(strings.NewReader("echo $(cat state)-$WORD; exit\n"), append(strings.Fields(offered[1]), "--cold")...)
	rig.Contains(t, shell.Stdout, "before-why")

	asJSON := p.Try("--json", "build", p.dir, "-t", "broken", "--quiet")
	rig.Contains(t, asJSON.Stdout+asJSON.Stderr, "step_failed", "broke")
}

// testInterruption ends a build twice in a step that has written half its file.
func testInterruption(t *testing.T, p project) {
	p.write("Dockerfile", `FROM default
RUN echo first > /first
RUN --mount=type=cache,target=/tries echo x >> /tries/count; echo half > /file; sync; echo begun; \
    test $(wc -l < /tries/count) = 2 || sleep 600; echo whole > /file
`)
	interrupt := func(end func(cli *os.Process)) {
		cmd := p.Command("build", p.dir, "-t", "interrupted")
		log, err := cmd.StderrPipe()
		rig.Must(t, err)
		rig.Must(t, cmd.Start())
		for lines := bufio.NewScanner(log); lines.Scan() && lines.Text() != "  | begun"; {
			t.Log(lines.Text())
		}
		end(cmd.Process)
		if cmd.Wait() == nil {
			t.Fatal("the build succeeded")
		}
		p.AwaitQuiet()
		rig.Equal(t, "VMs that are left", len(rig.Glob(t, p.Path("scratch", "*"))), 0)
	}
	// A kill loses the cache mount, and Ctrl-C keeps it. So the third try counts two.
	interrupt(func(cli *os.Process) {
		for _, process := range p.Processes() {
			if isWorker := process.Program == "mirage" && process.PID != cli.Pid; isWorker {
				rig.Must(t, syscall.Kill(process.PID, syscall.SIGKILL))
			}
		}
	})
	interrupt(func(cli *os.Process) { rig.Must(t, cli.Signal(os.Interrupt)) })
	rig.Equal(t, "steps that are left to do", p.build("interrupted"), "RUN")
	p.check("interrupted", "grep whole /file")
}

func testFromVM(t *testing.T, p project) {
	p.Run("create", "dev", "--start", "-e", "GREETING=hello")
	defer p.Run("rm", "--force", "--purge", "dev")
	p.Sh("dev", "echo then > /note")
	p.Run("snapshot", "dev", "then")
	p.Sh("dev", "echo now > /note")
	p.write("Dockerfile", "FROM dev@then\nCOPY --from=dev /note /later\nRUN test $GREETING = hello\n")
	p.build("of-vm")
	p.check("of-vm", "grep then /note; grep now /later")

	p.Run("image", "commit", "dev", "by-hand")
	rig.Contains(t, p.Refused("already_exists", "build", p.dir, "-t", "by-hand"), "--replace")
}

func testAgent(t *testing.T, p project) {
	p.write(".env", "TOKEN=private\n")
	p.write("main.sh", "echo main\n")
	p.write("Dockerfile", "FROM default\nCOPY . /src\nRUN test -f /src/main.sh -a ! -e /src/.env\n")
	server := p.MCP(p.dir)
	defer server.Close()
	built := rig.Call[api.ImageBuildResult](server, "image_build", `{"image":"agents"}`)
	rig.Contains(t, strings.Join(built.Notices, " "), ".env")

	// What a person has built is of no use to an agent, who could not have built it.
	p.write("Dockerfile", "FROM default\nRUN echo private > /file\n")
	p.build("persons")
	built = rig.Call[api.ImageBuildResult](server, "image_build", `{"image":"agents"}`)
	rig.Equal(t, "cached for the agent", built.Steps[1].Cached, false)

	failure := server.Try("image_build", `{"image":"agents","dockerfile_text":"FROM default\nRUN seq 100; false"}`).Text()
	rig.Contains(t, failure, "step_failed", "Dockerfile:2", "100", "build-step:", "job_get")
}

// TestFromASystemWithPartitions builds on a disk that has never booted, since a boot takes a minute.
func TestFromASystemWithPartitions(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	p.Run("create", "cloud", "--disk", rig.DebianDisk(t))
	p.write("Dockerfile", "FROM cloud\nRUN grep Debian /etc/os-release > /built\n")
	p.build("system")
	p.check("system", "grep Debian /built")
}
