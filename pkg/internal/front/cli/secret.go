package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/secret"
)

// maxTypedSize is where x/term stops taking keys.
const maxTypedSize = 4096

func (a *app) secretCommand() *cobra.Command {
	list := &cobra.Command{
		Use:   "ls",
		Short: "List the secrets, without their values",
		Args:  takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return invokeAndPrint(cmd, a, api.SecretList, struct{}{}, func(r api.SecretListResult) {
				t := newTable("NAME", "HOSTS", "SET")
				for _, s := range r.Secrets {
					t.row(s.Name, strings.Join(s.Hosts, ", "), relative(s.Updated))
				}
				t.flush()
			})
		},
	}
	remove := &cobra.Command{
		Use:   "rm NAME…",
		Short: "Delete secrets; running VMs lose them at once",
		Args:  takes(1, -1),
		RunE: func(cmd *cobra.Command, names []string) error {
			return a.each(cmd, names, func(name string) error {
				if err := secret.CheckName(name); err != nil {
					return err
				}
				in := api.SecretArg{Name: name}
				return invokeAndPrint(cmd, a, api.SecretDelete, in, func(r api.SecretDeleteResult) {
					if len(r.VMs) > 0 {
						a.notify("Only its placeholder is left in " + strings.Join(r.VMs, ", ") + ".")
					}
					fmt.Println("Deleted the secret", r.Name)
				})
			})
		},
	}
	return parent("secret", "Store credentials that guests can use but never see",
		a.secretSetCommand(), list, remove)
}

func (a *app) secretSetCommand() *cobra.Command {
	var in api.SecretSetArgs
	var form string
	cmd := &cobra.Command{
		Use:   "set NAME --host HOST",
		Short: "Store a secret, from stdin or a prompt",
		Long: `Store a secret, or replace it. The value is read from stdin or asked for.

A VM with --secret NAME finds a placeholder in the variable NAME. Mirage puts the
value in its place in the headers of HTTPS requests to HOST, and nowhere else.
So a key that signs requests, as those of AWS do, cannot be a secret.

If a client checks the shape of its token, give that shape with --placeholder.
Mirage fills in each {hex:N} and {digits:N}. A new value keeps the form, and
--placeholder '' goes back to the default.`,
		Example: `  gh auth token | mirage secret set GITHUB_TOKEN --host api.github.com --host github.com
  mirage secret set SUPABASE_ACCESS_TOKEN --host api.supabase.com --placeholder 'sbp_{hex:40}'`,
		// These checks come before the call, so that a value typed in the wrong place
		// stays out of the audit trail.
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 || strings.Contains(argument(args, 0), "=") {
				return errdefs.New(api.CodeInvalidArgument,
					"a value is never taken as an argument, which other programs can read").
					WithHint("Give only the name; then type the value at the prompt, or pipe it in.")
			}
			if err := takes(1, 1)(cmd, args); err != nil {
				return err
			}
			if _, err := secret.CheckHosts(in.Hosts); err != nil {
				return err
			}
			if err := secret.CheckForm(form); err != nil {
				return err
			}
			return secret.CheckName(args[0])
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name = args[0]
			if cmd.Flags().Changed("placeholder") {
				in.Placeholder = &form
			}
			value, err := readSecret(cmd.Context(), in.Name)
			if err != nil {
				return err
			}
			streams := op.Streams{Stdin: bytes.NewReader(value)}
			stored, err := invokeWithStreams(cmd, a, streams, api.SecretSet, in)
			if err != nil {
				return err
			}
			return printResult(a, stored, func(stored api.Secret) {
				fmt.Printf("Stored the secret %s for %s\n", stored.Name, strings.Join(stored.Hosts, ", "))
			})
		},
	}
	cmd.Flags().Var(listFlag("HOST[:PORT]", &in.Hosts), "host",
		"a host, or *.domain, that may receive the value (repeatable)")
	cmd.Flags().StringVar(&form, "placeholder", "",
		"the `FORM` of what the guest holds, such as sbp_{hex:40}")
	return cmd
}

// readSecret reads stdin, without echo if that is a terminal.
func readSecret(ctx context.Context, name string) (value []byte, err error) {
	read := func() ([]byte, error) {
		return io.ReadAll(io.LimitReader(os.Stdin, 2*secret.MaxValueSize))
	}
	stdin := int(os.Stdin.Fd())
	if state, err := term.MakeRaw(stdin); err == nil {
		defer term.Restore(stdin, state) //nolint:errcheck // the terminal has gone
		prompt := term.NewTerminal(struct {
			io.Reader
			io.Writer
		}{os.Stdin, os.Stderr}, "")
		read = func() ([]byte, error) {
			line, err := prompt.ReadPassword("Value of " + name + ": ")
			if err != nil {
				return nil, errdefs.New(api.CodeCancelled, "no value was given")
			}
			if len(line) >= maxTypedSize {
				return nil, errdefs.New(api.CodeLimitExceeded, "the value is too long for the prompt").
					WithHint("Pipe it in.")
			}
			return []byte(line), nil
		}
	}
	// A read of stdin cannot be cancelled, so it runs beside the wait for Ctrl-C.
	type outcome struct {
		value []byte
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := read()
		done <- outcome{value, err}
	}()
	select {
	case got := <-done:
		return got.value, got.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
