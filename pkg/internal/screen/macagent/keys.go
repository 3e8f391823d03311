package macagent

import (
	"strings"

	"github.com/mirage/mirage/pkg/internal/screen"
)

// The CGEventFlags.
const (
	flagCapsLock = 1 << (16 + iota)
	flagShift
	flagControl
	flagOption
	flagCommand
	flagKeypad
	_
	flagFunction
)

// macKey is a virtual key code, and the flags that go with it.
type macKey struct {
	code int32
	// modifier is the flag that every event has while this key is down.
	modifier uint32
	// flags are set only in this key's own events.
	flags uint32
}

// The characters of a US keyboard, each at the index of its virtual key code.
const (
	plainKeys   = "asdfhgzxcv\x00bqweryt123465=97-80]ou[ip\x00lj'k;\\,/nm.\x00 `"
	shiftedKeys = "ASDFHGZXCV\x00BQWERYT!@#$^%+(&_*)}OU{IP\x00LJ\"K:|<?NM>\x00 ~"
)

// functionKeys has the codes of F1 to F12.
var functionKeys = [...]int32{122, 120, 99, 118, 96, 97, 98, 100, 101, 109, 103, 111}

// namedKeys has the other keys that type no character.
var namedKeys = map[screen.Key]macKey{
	screen.Return:    {code: 36},
	screen.Tab:       {code: 48},
	screen.Backspace: {code: 51},
	screen.Escape:    {code: 53},
	screen.Menu:      {code: 110},

	screen.Super:    {code: 55, modifier: flagCommand},
	screen.Shift:    {code: 56, modifier: flagShift},
	screen.CapsLock: {code: 57, modifier: flagCapsLock},
	screen.Alt:      {code: 58, modifier: flagOption},
	screen.Control:  {code: 59, modifier: flagControl},

	screen.Insert:   {code: 114, flags: flagFunction},
	screen.Home:     {code: 115, flags: flagFunction},
	screen.PageUp:   {code: 116, flags: flagFunction},
	screen.Delete:   {code: 117, flags: flagFunction},
	screen.End:      {code: 119, flags: flagFunction},
	screen.PageDown: {code: 121, flags: flagFunction},

	screen.ArrowLeft:  {code: 123, flags: flagFunction | flagKeypad},
	screen.ArrowRight: {code: 124, flags: flagFunction | flagKeypad},
	screen.ArrowDown:  {code: 125, flags: flagFunction | flagKeypad},
	screen.ArrowUp:    {code: 126, flags: flagFunction | flagKeypad},

	// A Mac takes these keys of a PC's keyboard for Clear, and for F13 to F15.
	screen.NumLock:     {code: 71},
	screen.PrintScreen: {code: 105, flags: flagFunction},
	screen.ScrollLock:  {code: 107, flags: flagFunction},
	screen.Pause:       {code: 113, flags: flagFunction},
}

func findKey(key screen.Key) (macKey, bool) {
	if key >= ' ' && key <= '~' {
		code := strings.IndexByte(plainKeys, byte(key))
		if code < 0 {
			code = strings.IndexByte(shiftedKeys, byte(key))
		}
		return macKey{code: int32(code)}, true
	}
	if key >= screen.F1 && key < screen.F1+screen.Key(len(functionKeys)) {
		return macKey{code: functionKeys[key-screen.F1], flags: flagFunction}, true
	}
	found, ok := namedKeys[key]
	return found, ok
}
