//go:build !linux

package qemu

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// checkHardware refuses other hosts before anything is started, since only
// Linux can promise that QEMU dies with its supervisor.

func dieWithParent() *syscall.SysProcAttr { return nil }

func startOnCores(*exec.Cmd, []int) error { return errors.ErrUnsupported }

func claimCID() (*os.File, uint32, error) { return nil, 0, errors.ErrUnsupported }

func cacheRange(*os.File, int64, int) {}

func newMemoryFile(string) (*os.File, error) { return nil, errors.ErrUnsupported }

func readProcess(int, uint64, []byte) error { return errors.ErrUnsupported }

func shrinkPipe(*os.File) (int, error) { return 0, errors.ErrUnsupported }

func awaitData(*os.File) error { return errors.ErrUnsupported }

func readPending(*os.File) ([]byte, error) { return nil, errors.ErrUnsupported }
