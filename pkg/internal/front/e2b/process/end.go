package process

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/hint"
)

const (
	// exitSignalled is the protocol's exit code for a process that a signal has ended.
	exitSignalled = -1
	// exitTerminated is Mirage's for SIGTERM. A process can also exit with it by itself.
	exitTerminated = 128 + int(sigterm)
)

// end tells the client how a job has ended.
func (s *stream) end(result api.JobGetResult) error {
	if result.State == api.JobFailed {
		return s.fail(result.Error)
	}
	notices := noticesOf(result)
	// They are written as the command line does, since the SDKs show an error only for a failure,
	// and that of Python not even then.
	lineEnd := "\n"
	if s.process.isTerminal {
		lineEnd = "\r\n"
	}
	for _, notice := range notices {
		if _, err := io.WriteString(output{stream: s, isStderr: true}, "mirage: "+notice+lineEnd); err != nil {
			return err
		}
	}
	end := describeEnd(result.JobSummary, s.process.gotSIGTERM.Load())
	if end.ExitCode != 0 {
		end.Error = strings.Join(append([]string{end.Status}, notices...), "\n")
	}
	return s.send(event{End: &end})
}

func noticesOf(result api.JobGetResult) (notices []string) {
	for _, notice := range result.Notices {
		notices = append(notices, escape.Line(hint.Person()(notice)))
	}
	if result.LostBytes > 0 {
		const format = "%d bytes of output were dropped, since the command wrote faster than they were read."
		notices = append(notices, fmt.Sprintf(format, result.LostBytes))
	}
	return notices
}

// describeEnd words the status as Go's os.ProcessState does, which is what the SDKs' users know.
func describeEnd(job api.JobSummary, gotSIGTERM bool) endEvent {
	switch {
	case job.ExitCode == nil, job.TimedOut:
		return endEvent{ExitCode: exitSignalled, Status: "signal: killed"}
	case gotSIGTERM && *job.ExitCode == exitTerminated:
		return endEvent{ExitCode: exitSignalled, Status: "signal: terminated"}
	default:
		return endEvent{ExitCode: *job.ExitCode, Exited: true, Status: "exit status " + strconv.Itoa(*job.ExitCode)}
	}
}

// fail ends the stream of a job that Mirage could not see to its end. The job's error is one text,
// which begins with its code.
func (s *stream) fail(jobError string) error {
	prefix, message, _ := strings.Cut(jobError, ": ")
	code := api.Code(prefix)
	if code == api.CodeNotFound && !s.hasStarted() {
		// A folder or a user is missing. The SDKs would take not_found for a missing process.
		code = api.CodeInvalidArgument
	}
	err := errdefs.New(code, "%s", strings.TrimSpace(hint.Person()(message)))
	if code == api.CodeWrongState || code == api.CodeNotFound {
		return s.cut(err)
	}
	return err
}
