package dockerfile_test

import (
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
)

func TestRunHasTheStagesDefaults(t *testing.T) {
	equal(t, lastStep(planOf(t, "FROM server", "RUN --network=none echo $MODE")).Run, &dockerfile.Run{
		Argv: []string{"bash", "-ec", "echo $MODE"},
		Env:  []string{"PATH=/opt/bin", "MODE=live"},
		User: "www", Dir: "/srv", NoNetwork: true,
	})
	equal(t, lastStep(planOf(t, "FROM x", `RUN --network=default ["echo", "$A"]`)).Run, &dockerfile.Run{
		Argv: []string{"echo", "$A"}, Env: []string{defaultPath}, Dir: "/",
	})
}

func TestHereDocumentsOfRun(t *testing.T) {
	for name, c := range map[string]struct{ text, line, script string }{
		"alone":        {text: "<<END\necho $A\nEND", line: "echo $A\n"},
		"without tabs": {text: "<<-END\n\ta\n\t\tb\n\tEND", line: "a\nb\n"},
		"a script":     {text: "<<END\n#!/bin/awk\n1\nEND", line: dockerfile.ScriptPath, script: "#!/bin/awk\n1\n"},
		"several":      {text: "a <<X && b <<'Y'\n1\nX\n2\nY", line: "a <<X && b <<'Y'\n1\nX\n2\nY"},
	} {
		t.Run(name, func(t *testing.T) {
			run := lastStep(planOf(t, "FROM x", "ENV A=1", "RUN "+c.text)).Run
			equal(t, run.Argv, []string{"/bin/sh", "-c", c.line})
			equal(t, run.Script, c.script)
		})
	}
}

func TestMounts(t *testing.T) {
	tools := dockerfile.Source{Image: dockerfile.Image{Name: "tools"}}
	for options, want := range map[string]dockerfile.Mount{
		"target=.":                           {Type: "bind", Target: "/srv", Path: "/", ReadOnly: true},
		"from=tools,src=../$MODE,dst=/t/,rw": {Type: "bind", Target: "/t", From: tools, Path: "/live"},
		"type=cache,target=c/":               {Type: "cache", Target: "/srv/c", Path: "/", ID: "c", Mode: 0o755},
		"type=cache,target=/c,from=scratch":  {Type: "cache", Target: "/c", Path: "/", ID: "/c", Mode: 0o755},
		"type=cache,id=$MODE,target=/c,from=tools,source=s,uid=1,gid=2,mode=1777,sharing=locked,ro": {
			Type: "cache", Target: "/c", From: tools, Path: "/s", ID: "live", UID: 1, GID: 2, Mode: 0o1777, ReadOnly: true,
		},
		"type=tmpfs,target=/t,size=2m": {Type: "tmpfs", Target: "/t", Size: 2 << 20},
		"type=secret,id=key":           {Type: "secret", Target: "/run/secrets/key", ID: "key", Mode: 0o400, ReadOnly: true},
		"type=secret,id=key,env=KEY":   {Type: "secret", ID: "key", Variable: "KEY", Mode: 0o400, ReadOnly: true},
		"type=secret,target=.npmrc,env=KEY,required,uid=5": {
			Type: "secret", Target: "/srv/.npmrc", ID: ".npmrc", Variable: "KEY",
			UID: 5, Mode: 0o400, ReadOnly: true, Required: true,
		},
	} {
		t.Run(options, func(t *testing.T) {
			run := lastStep(planOf(t, "FROM server", "RUN --mount="+options+" true")).Run
			equal(t, run.Mounts, []dockerfile.Mount{want})
		})
	}
}

func TestScratchIsNeverTheContext(t *testing.T) {
	plan := planOf(t, "FROM x", "COPY --from=scratch / /a", "RUN --mount=from=scratch,target=/b true")
	equal(t, stageNames(plan), []string{"scratch", "0"})
	empty := plan.Stages[0]
	equal(t, empty.From.IsZero() && len(empty.Steps) == 1, true)
	equal(t, plan.Stages[1].Steps[1].Copy.From.Stage == empty, true)
	equal(t, plan.Stages[1].Steps[2].Run.Mounts[0].From.Stage == empty, true)
}
