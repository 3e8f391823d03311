package agent

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// The numbers in these tables are the opcodes of RFC 4254 and RFC 8160. They leave out the modes
// of a serial line, and those that only one of Linux and macOS has.

// sshKeys has the place of each special character among those of a terminal.
var sshKeys = [...]struct{ opcode, index byte }{
	{1, unix.VINTR}, {2, unix.VQUIT}, {3, unix.VERASE}, {4, unix.VKILL}, {5, unix.VEOF},
	{6, unix.VEOL}, {7, unix.VEOL2}, {8, unix.VSTART}, {9, unix.VSTOP}, {10, unix.VSUSP},
	{12, unix.VREPRINT}, {13, unix.VWERASE}, {14, unix.VLNEXT}, {18, unix.VDISCARD},
}

// sshFlags has the bit of each flag.
var sshFlags = [...]uint32{
	33: unix.ISTRIP, 34: unix.INLCR, 35: unix.IGNCR, 36: unix.ICRNL, 38: unix.IXON,
	39: unix.IXANY, 40: unix.IXOFF, 41: unix.IMAXBEL, 42: unix.IUTF8,

	50: unix.ISIG, 51: unix.ICANON, 53: unix.ECHO, 54: unix.ECHOE, 55: unix.ECHOK, 56: unix.ECHONL,
	57: unix.NOFLSH, 58: unix.TOSTOP, 59: unix.IEXTEN, 60: unix.ECHOCTL, 61: unix.ECHOKE,

	70: unix.OPOST, 72: unix.ONLCR, 73: unix.OCRNL, 74: unix.ONOCR, 75: unix.ONLRET,
}

const (
	firstLocalFlag  = 50
	firstOutputFlag = 70
	// sshModeSize is that of an opcode with its value.
	sshModeSize = 5
	// The opcode 0 ends the list, and so does one above lastOpcode.
	lastOpcode = 159
	// noKey is the value for a special character that is turned off.
	noKey = 255
)

// setSSHModes gives a terminal the settings of an SSH client's. If that fails, it keeps the usual ones.
func setSSHModes(terminal rawFile, modes []byte) {
	settings, err := unix.IoctlGetTermios(int(terminal), getTermios)
	if err != nil {
		return
	}
	for ; len(modes) >= sshModeSize && modes[0] != 0 && modes[0] <= lastOpcode; modes = modes[sshModeSize:] {
		setSSHMode(settings, modes[0], binary.BigEndian.Uint32(modes[1:]))
	}
	_ = unix.IoctlSetTermios(int(terminal), setTermios, settings)
}

func setSSHMode(settings *unix.Termios, opcode byte, value uint32) {
	for _, key := range sshKeys {
		switch {
		case key.opcode != opcode:
		case value == noKey:
			settings.Cc[key.index] = disabledKey
		default:
			settings.Cc[key.index] = byte(value)
		}
	}
	if int(opcode) >= len(sshFlags) {
		return
	}
	flags := &settings.Iflag
	switch {
	case opcode >= firstOutputFlag:
		flags = &settings.Oflag
	case opcode >= firstLocalFlag:
		flags = &settings.Lflag
	}
	setBit(flags, sshFlags[opcode], value != 0)
}

// setBit changes a field whose type differs between systems.
func setBit[Flags uint32 | uint64](flags *Flags, bit uint32, on bool) {
	*flags &^= Flags(bit)
	if on {
		*flags |= Flags(bit)
	}
}
