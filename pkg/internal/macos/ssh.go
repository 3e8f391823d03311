package macos

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/sleep"
)

const handshakeTimeout = 20 * time.Second

// Dialer connects to a guest's port 22.
type Dialer func(context.Context) (io.ReadWriteCloser, error)

// Login is a guest that is reached by SSH.
type Login struct {
	Guest
	io.Closer
	// Account is the one that logged in.
	Account account.Account
}

// ThroughSSH waits until a guest lets one of the accounts log in. It is the way to run
// commands in a guest that has no agent yet.
func ThroughSSH(ctx context.Context, dial Dialer, accounts ...account.Account) (Login, error) {
	for try := 0; ; try++ {
		user := accounts[try%len(accounts)]
		client, err := logIn(ctx, user, dial)
		if err == nil {
			guest := func(ctx context.Context, command Command) (int, error) {
				return runWithSudo(ctx, client, user.Password, command)
			}
			return Login{Guest: guest, Closer: client, Account: user}, nil
		}
		if errdefs.Is(err, api.CodeWrongState) {
			return Login{}, err // the VM has gone
		}
		if cause := sleep.For(ctx, pollInterval); cause != nil {
			return Login{}, errdefs.New(errdefs.From(cause).Code,
				"the guest's Remote Login did not come up: %w", err)
		}
	}
}

func logIn(ctx context.Context, user account.Account, dial Dialer) (*ssh.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	conn, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	// The handshake takes no context, so closing the connection is what ends it.
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	answer := func(_, _ string, questions []string, _ []bool) ([]string, error) {
		return slices.Repeat([]string{user.Password}, len(questions)), nil
	}
	session, channels, requests, err := ssh.NewClientConn(tunnel{conn}, "guest", &ssh.ClientConfig{
		User: user.Name,
		Auth: []ssh.AuthMethod{ssh.Password(user.Password), ssh.KeyboardInteractive(answer)},
		// The key was made seconds ago, and only this guest is on its private network.
		HostKeyCallback: ssh.InsecureIgnoreHostKey(),
	})
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(session, channels, requests), nil
}

// tunnel is a stream with the rest of net.Conn, which SSH asks for but does not use.
type tunnel struct{ io.ReadWriteCloser }

func (tunnel) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (tunnel) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (tunnel) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (tunnel) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (tunnel) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }

// runWithSudo runs a command as its user. sudo takes the first line of the input as
// the password only if it needs one. Under a NOPASSWD rule, and for the account
// itself, that line would reach the command, so a probe finds out first.
func runWithSudo(ctx context.Context, client *ssh.Client, password string, command Command) (int, error) {
	// With -k, sudo ignores a password that it was given earlier.
	sudo := []string{"sudo", "-k", "-u", cmp.Or(command.User, "root")}
	status, err := runSSH(ctx, client, Command{Argv: slices.Concat(sudo, []string{"-n", "--", "true"})})
	if err != nil {
		return 0, err
	}
	if status == 0 {
		command.Argv = slices.Concat(sudo, []string{"-n", "--"}, command.Argv)
	} else {
		command.Argv = slices.Concat(sudo, []string{"-S", "-p", "", "--"}, command.Argv)
		command.Stdin = slices.Concat([]byte(password+"\n"), command.Stdin)
	}
	return runSSH(ctx, client, command)
}

// runSSH runs a command as the account that logged in.
func runSSH(ctx context.Context, client *ssh.Client, command Command) (int, error) {
	stop := context.AfterFunc(ctx, func() { _ = client.Close() })
	defer stop()
	session, err := client.NewSession()
	if err != nil {
		return 0, err
	}
	defer session.Close()
	session.Stdin = bytes.NewReader(command.Stdin)
	session.Stdout = command.Stdout
	session.Stderr = command.Stderr
	err = session.Run(shellLine(command.Argv))
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		return exit.ExitStatus(), nil
	}
	if ctx.Err() != nil {
		return 0, context.Cause(ctx)
	}
	return 0, err
}

// shellLine quotes each argument, since SSH takes a command as one line for the shell.
func shellLine(argv []string) string {
	words := make([]string, len(argv))
	for i, word := range argv {
		words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(words, " ")
}
