// Package rpc carries calls, with their streams, progress and questions, to another process.
// It speaks gRPC on a connection that its user has made and, if need be, authenticated.
package rpc

import (
	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/callpb"
)

const (
	// chunkSize is the most input that one message carries. Each costs a round trip.
	chunkSize = 256 << 10
	// outputChunkSize keeps a message within 32 KiB. For a larger one gRPC takes a buffer of
	// 1 MiB, which it holds for as long as the caller does not read.
	outputChunkSize = 32<<10 - 32
	// maxMessageSize is far above the largest arguments or result of any operation.
	maxMessageSize = 256 << 20
	// windowSize is how much may be in flight. A fixed size spares gRPC's own measuring.
	windowSize = 4 << 20
	// outputWindowSize is how much of one call's output waits in memory while its caller does not
	// read. A server may have hundreds of those.
	outputWindowSize = 256 << 10
)

func encodeRequest(req op.Request) *callpb.Request {
	encoded := &callpb.Request{
		Op:   req.Op,
		Args: req.Args,
		Client: &callpb.Client{
			Name:          []byte(req.Client.Name),
			Profile:       []byte(req.Client.Profile),
			Dir:           []byte(req.Client.Dir),
			DirGiven:      req.Client.DirGiven,
			Program:       []byte(req.Client.Program),
			TokenSha256:   req.Client.Token.SHA256,
			TokenExpires:  req.Client.Token.Expires,
			TokenSettings: req.Client.Token.Settings,
		},
		AlreadySwept:     req.AlreadySwept,
		Host:             []byte(req.Host),
		Ticket:           req.Ticket,
		FrontFiles:       req.FrontFiles,
		AnswersQuestions: req.Ask != nil,
	}
	if req.Streams != nil {
		encoded.Streams = &callpb.Streams{
			HasInput:    req.Streams.HasInput(),
			TakesOutput: req.Streams.TakesOutput(),
			Size:        encodeEvent(req.Streams.Size),
			WantsPid:    req.Streams.Started != nil,
			SshModes:    req.Streams.SSHModes,
		}
	}
	return encoded
}

// decodeRequest leaves out Streams and Ask, which need the call's stream.
func decodeRequest(encoded *callpb.Request) op.Request {
	client := encoded.GetClient()
	return op.Request{
		Op:   encoded.GetOp(),
		Args: encoded.GetArgs(),
		Client: op.Client{
			Name:     string(client.GetName()),
			Profile:  string(client.GetProfile()),
			Dir:      string(client.GetDir()),
			DirGiven: client.GetDirGiven(),
			Program:  string(client.GetProgram()),
			Token: op.Token{
				SHA256:   client.GetTokenSha256(),
				Expires:  client.GetTokenExpires(),
				Settings: client.GetTokenSettings(),
			},
		},
		AlreadySwept: encoded.GetAlreadySwept(),
		Host:         string(encoded.GetHost()),
		Ticket:       encoded.GetTicket(),
		FrontFiles:   encoded.GetFrontFiles(),
	}
}

func encodeResult(result op.Result) *callpb.Result {
	encoded := &callpb.Result{Value: result.Value}
	if result.Picture != nil {
		encoded.Picture = &callpb.Picture{Mime: result.Picture.MIME, Data: result.Picture.Data}
	}
	return encoded
}

func decodeResult(encoded *callpb.Result) op.Result {
	result := op.Result{Value: encoded.GetValue()}
	if picture := encoded.GetPicture(); picture != nil {
		result.Picture = &api.Picture{MIME: picture.GetMime(), Data: picture.GetData()}
	}
	return result
}

func encodeError(err error) *callpb.Error {
	if err == nil {
		return nil
	}
	classified := errdefs.From(err)
	return &callpb.Error{
		Code:      string(classified.Code),
		Message:   []byte(classified.Message),
		Hint:      []byte(classified.Hint),
		Retryable: classified.Retryable,
		Approval:  classified.Approval,
	}
}

func decodeError(encoded *callpb.Error) error {
	if encoded == nil {
		return nil
	}
	return &api.Error{
		Code:      api.Code(encoded.GetCode()),
		Message:   string(encoded.GetMessage()),
		Hint:      string(encoded.GetHint()),
		Retryable: encoded.GetRetryable(),
		Approval:  encoded.GetApproval(),
	}
}

func encodeEvent(event op.Event) *callpb.Event {
	return &callpb.Event{Rows: int64(event.Rows), Columns: int64(event.Columns), Signal: event.Signal}
}

func decodeEvent(encoded *callpb.Event) op.Event {
	return op.Event{
		Rows:    int(encoded.GetRows()),
		Columns: int(encoded.GetColumns()),
		Signal:  encoded.GetSignal(),
	}
}

func encodeProgress(event progress.Event) *callpb.Progress {
	return &callpb.Progress{
		Step:     []byte(event.Step),
		Done:     event.Done,
		Total:    event.Total,
		Finished: event.Finished,
		Warning:  []byte(event.Warning),
	}
}

func decodeProgress(encoded *callpb.Progress) progress.Event {
	return progress.Event{
		Step:     string(encoded.GetStep()),
		Done:     encoded.GetDone(),
		Total:    encoded.GetTotal(),
		Finished: encoded.GetFinished(),
		Warning:  string(encoded.GetWarning()),
	}
}
