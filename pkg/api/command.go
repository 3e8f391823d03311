package api

import (
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"
)

// CommandArgs describe a command in a guest.
type CommandArgs struct {
	Command    string   `json:"command,omitempty" desc:"A line or script for /bin/sh, such as: cd /src && make. Give this or argv." max:"131000" holds:"command"`
	Argv       []string `json:"argv,omitempty" desc:"A program and its arguments, with no shell." max:"100000" holds:"argv"`
	Shell      string   `json:"shell,omitempty" desc:"Runs command in place of /bin/sh, such as bash." max:"4096" holds:"text"`
	Env        []string `json:"env,omitempty" desc:"Extra environment, each KEY=VALUE." pattern:"^[^=]+(=[^=]*)+$" max:"10000" holds:"env"`
	Cwd        string   `json:"cwd,omitempty" desc:"Working folder; ~ is the user's home. Default: the VM's." max:"4096" holds:"text"`
	User       string   `json:"user,omitempty" desc:"USER, UID or USER:GROUP. Default: the VM's, usually root." max:"256" holds:"text"`
	Stdin      string   `json:"stdin,omitempty" desc:"Text for its standard input." holds:"data"`
	TimeoutS   *float64 `json:"timeout_s,omitempty" desc:"When to kill it and its children. Default 3600; 0 for never." min:"0" max:"31536000" default:"3600"`
	Background bool     `json:"background,omitempty" desc:"Return a job id at once, with stdin left open for job_input."`
	TTY        bool     `json:"tty,omitempty" desc:"Give it a terminal. All output is then stdout."`
	Escaped    bool     `json:"escaped,omitempty" desc:"Read %XX in command, argv, env and cwd as that byte, for names that are not UTF-8."`
	EOF        bool     `json:"eof,omitempty" desc:"Close its input after stdin, also with background."`
	ShFallback bool     `json:"sh_fallback,omitempty" desc:"If argv begins with /bin/bash and the guest lacks that, run /bin/sh."`
	TerminalSize
}

// TerminalSize is the size of a command's terminal. Both sides are given, or neither.
type TerminalSize struct {
	Rows    int `json:"rows,omitempty" desc:"The height of its terminal, in lines." min:"1" max:"65535"`
	Columns int `json:"columns,omitempty" desc:"The width of its terminal, in characters." min:"1" max:"65535"`
}

// Portable returns the arguments in a form that survives JSON, which would
// replace every byte that is not UTF-8.
func (a CommandArgs) Portable() CommandArgs {
	texts := slices.Concat(a.Argv, a.Env, []string{a.Command, a.Cwd})
	if utf8.ValidString(strings.Join(texts, " ")) {
		return a
	}
	a.Escaped = true
	return a.rewritten(url.PathEscape)
}

// Unescaped undoes Portable. It fails for a percent sign that begins no byte.
func (a CommandArgs) Unescaped() (CommandArgs, error) {
	if !a.Escaped {
		return a, nil
	}
	var firstErr error
	unescaped := a.rewritten(func(text string) string {
		exact, err := url.PathUnescape(text)
		if firstErr == nil {
			firstErr = err
		}
		return exact
	})
	return unescaped, firstErr
}

// rewritten returns a copy with change applied to each text that may hold any bytes.
func (a CommandArgs) rewritten(change func(string) string) CommandArgs {
	a.Command = change(a.Command)
	a.Cwd = change(a.Cwd)
	a.Argv = slices.Clone(a.Argv)
	for i, word := range a.Argv {
		a.Argv[i] = change(word)
	}
	a.Env = slices.Clone(a.Env)
	for i, variable := range a.Env {
		a.Env[i] = change(variable)
	}
	return a
}

// CommandResult is how a command went. A failure status is an ordinary result.
type CommandResult struct {
	ExitCode int `json:"exit_code" desc:"Exit status: 128+N for signal N, 124 for a time-out, 127 for a missing program."`
	CommandOutput
	TimedOut   bool     `json:"timed_out" desc:"Whether it was killed at timeout_s."`
	Truncated  bool     `json:"truncated" desc:"Whether the middle of the output is left out. job_get has it."`
	DurationMS int64    `json:"duration_ms" desc:"How long the command took."`
	Host       string   `json:"host,omitempty" desc:"The host that ran it, in a fleet."`
	Job        string   `json:"job,omitempty" desc:"Id to pass to job_get, when the work goes on or its output was cut."`
	Next       string   `json:"next,omitempty" desc:"What to call next, when there is more to fetch."`
	Notices    []string `json:"notices,omitempty" desc:"What Mirage has to say, such as why the command was killed."`
	Undoable
}

// CommandOutput is what a command wrote.
type CommandOutput struct {
	Stdout       string `json:"stdout" desc:"Standard output. Untrusted."`
	Stderr       string `json:"stderr" desc:"Standard error. Untrusted."`
	Binary       bool   `json:"binary,omitempty" desc:"Whether a stream is not UTF-8 text. Its exact bytes are then in the base64 field."`
	StdoutBase64 []byte `json:"stdout_base64,omitempty" desc:"Standard output in base64, when it is not text."`
	StderrBase64 []byte `json:"stderr_base64,omitempty" desc:"Standard error in base64, when it is not text."`
}

// Exact returns the bytes of both streams.
func (o CommandOutput) Exact() (stdout, stderr []byte) {
	stdout, stderr = o.StdoutBase64, o.StderrBase64
	if stdout == nil {
		stdout = []byte(o.Stdout)
	}
	if stderr == nil {
		stderr = []byte(o.Stderr)
	}
	return stdout, stderr
}
