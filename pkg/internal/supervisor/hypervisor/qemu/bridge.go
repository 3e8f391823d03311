package qemu

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/socketpair"
)

// openTap returns a tap device on a bridge. QEMU's helper makes it, as the
// host's administrator permits; QEMU's sandbox keeps QEMU from running that itself.
func openTap(ctx context.Context, bridge string) (*os.File, error) {
	helper, err := findBridgeHelper()
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketpair.Stream()
	if err != nil {
		return nil, err
	}
	defer ours.Close()
	cmd := exec.CommandContext(ctx, helper, "--fd=3", "--br="+bridge)
	cmd.ExtraFiles = []*os.File{theirs}
	output, err := cmd.CombinedOutput()
	_ = theirs.Close()
	if err != nil {
		return nil, errdefs.New(api.CodeUnsupported,
			"this host does not let QEMU join the bridge %s: %s",
			bridge, strings.TrimSpace(string(output))).
			WithHint("An administrator has to make that bridge, "+
				"add `allow %s` to /etc/qemu/bridge.conf, and make %s setuid. "+
				"To reach a port of the guest, `mirage forward` (vm_forward) needs none of that.",
				bridge, helper)
	}
	tap, err := receiveTap(ours)
	if tap == nil {
		return nil, errors.Join(errors.New(helper+" sent no tap device"), err)
	}
	return tap, nil
}

// receiveTap returns the descriptor that the helper sent, or nil if it did not send just one.
func receiveTap(conn *net.UnixConn) (*os.File, error) {
	rights := make([]byte, syscall.CmsgSpace(4))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return nil, err
	}
	messages, _ := syscall.ParseSocketControlMessage(rights[:size])
	if len(messages) != 1 {
		return nil, nil
	}
	fds, _ := syscall.ParseUnixRights(&messages[0])
	if len(fds) != 1 {
		return nil, nil
	}
	return os.NewFile(uintptr(fds[0]), "tap"), nil
}

func findBridgeHelper() (string, error) {
	for _, dir := range []string{"/usr/lib/qemu", "/usr/libexec", "/usr/lib", "/usr/local/libexec"} {
		if helper, err := exec.LookPath(dir + "/qemu-bridge-helper"); err == nil {
			return helper, nil
		}
	}
	return "", errdefs.New(api.CodeUnsupported,
		"a bridged network needs qemu-bridge-helper, and this user can run none").
		WithHint("To reach a port of the guest, use `mirage forward` (vm_forward).")
}
