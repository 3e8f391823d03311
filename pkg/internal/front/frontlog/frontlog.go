// Package frontlog is the log of the processes that `mirage` runs as: MCP servers, their
// workers, viewers, a fleet's tasks and commands. All of a home share one file.
//
// After Start, any package of the front writes to it through zap.L(). Log names, codes and
// errors, and never a call's arguments, input or output.
package frontlog

import (
	"os"
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/mirage/mirage/pkg/internal/redact"
)

// The most that is kept of a message or a field, and of a stack.
const (
	maxText  = 2 << 10
	maxStack = 32 << 10
)

// Start points zap.L() at the log. The role says which kind of process this is. locate is
// called for the first line, so a process that has nothing to say touches no file.
func Start(role string, locate func() (path string, err error)) {
	file := &sharedFile{locate: locate, partSize: partSize, takesCrashes: true}
	zap.ReplaceGlobals(newLogger(role, file))
}

func newLogger(role string, file *sharedFile) *zap.Logger {
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime = zapcore.ISO8601TimeEncoder
	encoding.EncodeDuration = zapcore.StringDurationEncoder
	core := zapcore.NewCore(zapcore.NewJSONEncoder(encoding), zapcore.AddSync(file), zap.InfoLevel)
	core = core.With([]zap.Field{zap.String("role", role), zap.Int("pid", os.Getpid())})
	return zap.New(redactingCore{core}, zap.AddStacktrace(zap.DPanicLevel))
}

// redactingCore cuts long text and takes credentials out of it, since an error may quote
// a command or a URL.
type redactingCore struct{ zapcore.Core }

func (c redactingCore) With(fields []zap.Field) zapcore.Core {
	return redactingCore{c.Core.With(redactFields(fields))}
}

func (c redactingCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c redactingCore) Write(entry zapcore.Entry, fields []zap.Field) error {
	entry.Message = redact.Message(entry.Message, maxText)
	entry.Stack = entry.Stack[:min(len(entry.Stack), maxStack)]
	return c.Core.Write(entry, redactFields(fields))
}

func redactFields(fields []zap.Field) []zap.Field {
	redacted := slices.Clone(fields)
	for i, field := range fields {
		if err, ok := field.Interface.(error); ok {
			field = zap.String(field.Key, err.Error())
		}
		if field.Type == zapcore.StringType {
			redacted[i] = zap.String(field.Key, redact.Message(field.String, maxText))
		}
	}
	return redacted
}
