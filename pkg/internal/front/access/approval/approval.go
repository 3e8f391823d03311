// Package approval keeps the calls that wait for a person. An approval covers one
// caller and one exact call, expires, and is spent by its first use. Only the use of
// a secret is granted for longer. A call with a review is also bound to what it writes.
package approval

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	format = 1
	// reviewFormat is that of a request with a review. A release that cannot show the
	// review does not read it, and so cannot grant it.
	reviewFormat = 2
	// Lifetime is how long a request waits, and then how long its answer holds.
	Lifetime = 15 * time.Minute
	// maxPending keeps one caller from burying the person in requests.
	maxPending = 20
	// maxShown is as much of a call as a person can be expected to read.
	maxShown = 16 << 10
)

// ErrRefused is in the error of a call that a person has denied.
var ErrRefused = errors.New("a person refused")

// Request is one call that a profile wants a person to see.
type Request api.Approval

// Call shows the call on one line.
func (r Request) Call() string {
	compact, _ := json.Marshal(r.Args) // valid, as it was decoded
	return r.Op + " " + escapeInvisible(htmlUnescaper.Replace(string(compact)))
}

// htmlUnescaper restores the characters that json.Marshal escapes for HTML. The last pair
// steps over an escaped backslash, so that the text after it is not taken for an escape.
var htmlUnescaper = strings.NewReplacer(`\u003c`, "<", `\u003e`, ">", `\u0026`, "&", `\\`, `\\`)

// Question shows what the person would be granting, on one line.
func (r Request) Question() string {
	question := escapeInvisible(strings.Join(r.Grants, " "))
	if r.Review != nil && r.Review.DiffersFrom != "" {
		question += " The changes are different from those that were approved."
	}
	return question
}

// escapeInvisible spells out the characters with which a caller could hide a part of its text
// from the person, such as a terminal's control codes.
func escapeInvisible(text string) string {
	var shown strings.Builder
	for _, c := range text {
		if unicode.IsGraphic(c) {
			shown.WriteRune(c)
		} else {
			fmt.Fprintf(&shown, `\u%04x`, c)
		}
	}
	return shown.String()
}

// Store is the folder of requests.
type Store struct {
	dir string
	now func() time.Time
}

// In returns the store of a Mirage home.
func In(home store.Home) Store { return Store{dir: home.ApprovalsDir(), now: time.Now} }

// Spend returns nil, once, for a call that a person has granted. Otherwise it
// files a request, or finds the one on file, and returns the error for the caller.
// risks are all that the call has, whether or not a lasting grant covers them.
func (s Store) Spend(ctx context.Context, intent op.Intent, risks []op.Risk, hostOnly bool) error {
	if len(intent.Args) > maxShown {
		const message = "%s needs approval, and its arguments are too long for a person to read"
		return errdefs.New(api.CodeLimitExceeded, message, intent.Op.Name).
			WithHint("Keep them under %s.", vm.FormatBytes(maxShown))
	}
	digest, err := digestOf(intent, risks)
	if err != nil {
		return err
	}
	wanted := s.newRequest(intent, risks)
	wanted.Digest = digest
	wanted.HostOnly = hostOnly
	if intent.Needs.Review != nil {
		// This can take long, so it comes before the lock that all approvals share.
		if err := s.addReview(ctx, &wanted, intent.Needs.Review); err != nil {
			return err
		}
	}
	return s.locked(ctx, func(requests []Request) error {
		if slices.ContainsFunc(requests, wanted.sameAs) {
			return s.useExisting(wanted, requests)
		}
		return s.file(wanted, requests)
	})
}

// sameCall reports whether two requests are for one call, whatever it would write.
func (r Request) sameCall(other Request) bool { return r.Digest == other.Digest }

// sameAs reports whether an answer to one request is an answer to the other.
func (r Request) sameAs(other Request) bool {
	return r.sameCall(other) && r.contentDigest() == other.contentDigest()
}

// useExisting goes by the request that is on file for the wanted one.
func (s Store) useExisting(wanted Request, requests []Request) error {
	if err := s.useAnswer(requests[slices.IndexFunc(requests, wanted.sameAs)]); err != nil {
		return err
	}
	// The call runs now. What was shown of its other changes will no longer be true.
	return s.remove(filter(requests, func(r Request) bool { return r.sameCall(wanted) && !r.sameAs(wanted) })...)
}

// file stores a new request, and returns the error for its caller.
func (s Store) file(wanted Request, requests []Request) error {
	if err := checkRoom(wanted, requests); err != nil {
		return err
	}
	// Only a call with a review can be on file already, with other changes.
	for _, earlier := range filter(requests, wanted.sameCall) {
		if wanted.Review != nil && earlier.State == api.ApprovalGranted {
			wanted.Review.DiffersFrom = earlier.ID
		}
	}
	if err := s.remove(filter(requests, wanted.replaces)...); err != nil {
		return err
	}
	wanted.Expires = s.now().Add(Lifetime)
	if err := hostfs.WriteJSON(s.path(wanted.ID), wanted); err != nil {
		return err
	}
	return s.approvalRequired(wanted)
}

// replaces reports whether a new request takes the place of an earlier one, so that a person
// is not asked about changes that the caller no longer wants to write.
func (r Request) replaces(earlier Request) bool {
	return r.sameCall(earlier) && earlier.State == api.ApprovalPending
}

// checkRoom refuses a new request of a caller that has too many.
func checkRoom(wanted Request, requests []Request) error {
	open := filter(requests, func(r Request) bool { return r.Caller == wanted.Caller && !wanted.replaces(r) })
	if len(open) >= maxPending {
		return errdefs.New(api.CodeLimitExceeded, "%d calls already wait for approval", maxPending).
			WithHint("Have a person answer them with `mirage approve`.")
	}
	return nil
}

func filter(requests []Request, keep func(Request) bool) []Request {
	return slices.DeleteFunc(slices.Clone(requests), func(r Request) bool { return !keep(r) })
}

// newRequest returns a pending request for the risks that no lasting grant covers.
func (s Store) newRequest(intent op.Intent, risks []op.Risk) Request {
	request := Request{
		Format: format,
		ID:     vm.NewID(),
		State:  api.ApprovalPending,
		Caller: intent.Client.Owner(),
		Op:     intent.Op.Name,
		Args:   intent.ShownArgs,
	}
	request.Page, _ = intent.Needs.ID(op.PageTarget, "")
	for _, risk := range s.Ungranted(intent.Client, risks) {
		request.Grants = append(request.Grants, risk.Sentence)
		if risk.Lasting != "" {
			request.Lasting = append(request.Lasting, risk.Lasting)
		}
	}
	return request
}

// useAnswer returns nil for a request that was granted. It removes an answered request, so
// that each answer serves one call.
func (s Store) useAnswer(request Request) error {
	if request.State == api.ApprovalPending {
		return s.approvalRequired(request)
	}
	if err := s.remove(request); err != nil {
		return err
	}
	if request.State != api.ApprovalGranted {
		return errdefs.New(api.CodeDenied, "%w this call of %s", ErrRefused, request.Op).
			WithHint("Ask them what to do instead.")
	}
	return nil
}

// approvalRequired is the error for a call whose request still waits.
func (s Store) approvalRequired(request Request) error {
	question := strings.TrimSuffix(request.Question(), ".")
	minutesLeft := request.Expires.Sub(s.now()).Minutes()
	hint := fmt.Sprintf("Ask a person to run `mirage approve %s` on the host within %.0f minutes, "+
		"then repeat the call with the same arguments.", request.ID, minutesLeft)
	if request.Review != nil {
		hint += " Change nothing meanwhile, since the approval is for exactly these changes."
		if command := request.Review.DiffCommand; command != "" {
			hint += " They can read the patch with `" + command + "`."
		}
	}
	err := errdefs.New(api.CodeApprovalRequired, "a person has to approve this call of %s: %s", request.Op, question).
		WithHint("%s", hint)
	err.Approval = request.ID
	return err
}

// digestOf identifies one exact call. It leaves out what may differ when the same caller
// repeats that call, such as the call's id and the bearer token.
func digestOf(intent op.Intent, risks []op.Risk) (string, error) {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", risks)
	err := json.NewEncoder(hash).Encode(op.Intent{
		Op:     op.Facts{Name: intent.Op.Name},
		Client: op.Client{Name: intent.Client.Name, Profile: intent.Client.Profile},
		Args:   intent.Args,
		Needs:  intent.Needs,
	})
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Answer records the decision of a person at the host.
func (s Store) Answer(ctx context.Context, id string, granted bool) (Request, error) {
	return s.answer(ctx, id, granted, func(Request) bool { return true })
}

// AnswerThrough records a decision that the caller's own MCP client collected.
func (s Store) AnswerThrough(ctx context.Context, client op.Client, id string, granted bool) error {
	mayAnswer := func(r Request) bool { return r.Caller == client.Owner() && !r.HostOnly }
	_, err := s.answer(ctx, id, granted, mayAnswer)
	return err
}

func (s Store) answer(
	ctx context.Context, id string, granted bool, mayAnswer func(Request) bool,
) (request Request, err error) {
	err = s.locked(ctx, func([]Request) error {
		request, err = s.Get(id)
		if err != nil {
			return err
		}
		if !mayAnswer(request) {
			return notWaiting(id)
		}
		request.Expires = s.now().Add(Lifetime)
		request.State = api.ApprovalRefused
		if granted {
			request.State = api.ApprovalGranted
			if err := s.grantLasting(request); err != nil {
				return err
			}
		}
		return hostfs.RewriteJSON(s.path(id), request)
	})
	return request, err
}

// Get returns the request with the given id, if it still waits.
func (s Store) Get(id string) (Request, error) {
	requests, err := s.Waiting()
	if err != nil {
		return Request{}, err
	}
	if i := slices.IndexFunc(requests, func(r Request) bool { return r.ID == id }); i >= 0 {
		return requests[i], nil
	}
	return Request{}, notWaiting(id)
}

func notWaiting(id string) error {
	return errdefs.New(api.CodeNotFound, "no request %.40q waits for approval", id).
		WithHint("It was answered or has expired. Repeat the call to ask again; `mirage approve` lists what waits.")
}

// Waiting returns the unanswered requests, oldest first.
func (s Store) Waiting() ([]Request, error) {
	requests, err := s.current()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(requests, func(r Request) bool { return r.State != api.ApprovalPending }), nil
}

// current returns the requests that have not expired, and removes the others.
func (s Store) current() ([]Request, error) {
	files, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	requests := []Request{}
	for _, file := range files {
		request, err := hostfs.ReadJSON[Request](filepath.Join(s.dir, file.Name()), reviewFormat)
		switch {
		case err != nil || file.Name() != request.ID+".json":
			// What cannot be read grants nothing.
		case s.now().After(request.Expires):
			_ = os.Remove(s.path(request.ID))
		default:
			requests = append(requests, request)
		}
	}
	slices.SortFunc(requests, func(a, b Request) int { return a.Expires.Compare(b.Expires) })
	return requests, nil
}

// locked gives work the current requests, and keeps other processes from changing them meanwhile.
func (s Store) locked(ctx context.Context, work func([]Request) error) error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	lock, err := hostfs.Lock(ctx, s.dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	requests, err := s.current()
	if err != nil {
		return err
	}
	return work(requests)
}

func (s Store) remove(requests ...Request) error {
	for _, request := range requests {
		if err := os.Remove(s.path(request.ID)); err != nil {
			return err
		}
	}
	return nil
}

func (s Store) path(id string) string { return filepath.Join(s.dir, id+".json") }
