package progress

import "context"

// WithWarning returns a context whose steps carry a warning. It is for what a user
// should know before slow work ends, when a notice in the result would come too late.
// Every event has it, because a job keeps only its latest. An empty text adds nothing.
func WithWarning(ctx context.Context, text string) context.Context {
	if text == "" {
		return ctx
	}
	return With(ctx, func(event Event) {
		event.Warning = text
		Report(ctx, event)
	})
}
