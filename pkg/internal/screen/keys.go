package screen

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// Key is an X11 keysym. That of a printable ASCII character is its code.
type Key uint32

// The keys that have no character.
const (
	Backspace   Key = 0xff08
	Tab         Key = 0xff09
	Return      Key = 0xff0d
	Pause       Key = 0xff13
	ScrollLock  Key = 0xff14
	Escape      Key = 0xff1b
	Home        Key = 0xff50
	ArrowLeft   Key = 0xff51
	ArrowUp     Key = 0xff52
	ArrowRight  Key = 0xff53
	ArrowDown   Key = 0xff54
	PageUp      Key = 0xff55
	PageDown    Key = 0xff56
	End         Key = 0xff57
	PrintScreen Key = 0xff61
	Insert      Key = 0xff63
	Menu        Key = 0xff67
	NumLock     Key = 0xff7f
	F1          Key = 0xffbe // F2 to F12 follow it
	Shift       Key = 0xffe1
	Control     Key = 0xffe3
	CapsLock    Key = 0xffe5
	Alt         Key = 0xffe9 // a Mac's Option
	Super       Key = 0xffeb // a Mac's Command
	Delete      Key = 0xffff
)

// maxCombination is what a USB keyboard can report at once.
const maxCombination = 6

// shifted are the characters besides capitals that need Shift on a US keyboard.
const shifted = `~!@#$%^&*()_+{}|:"<>?`

// keyNames has the names that people, xdotool and browsers use.
func keyNames() map[string]Key {
	names := map[string]Key{
		"ctrl": Control, "control": Control,
		"shift": Shift,
		"alt":   Alt, "option": Alt, "opt": Alt,
		"cmd": Super, "command": Super, "super": Super, "meta": Super, "win": Super,

		"enter": Return, "return": Return, "tab": Tab, "esc": Escape, "escape": Escape,
		"backspace": Backspace, "delete": Delete, "del": Delete, "insert": Insert,

		"home": Home, "end": End,
		"pageup": PageUp, "pgup": PageUp, "pagedown": PageDown, "pgdn": PageDown,
		"left": ArrowLeft, "arrowleft": ArrowLeft, "right": ArrowRight, "arrowright": ArrowRight,
		"up": ArrowUp, "arrowup": ArrowUp, "down": ArrowDown, "arrowdown": ArrowDown,

		"capslock": CapsLock, "numlock": NumLock, "scrolllock": ScrollLock,
		"print": PrintScreen, "printscreen": PrintScreen, "pause": Pause,
		"menu": Menu, "contextmenu": Menu,

		"space": ' ', "plus": '+', "minus": '-', "equal": '=',
		"comma": ',', "period": '.', "slash": '/',
	}
	for n := range 12 {
		names["f"+strconv.Itoa(n+1)] = F1 + Key(n)
	}
	return names
}

// parseKey reads a printable ASCII character or a key's name, such as Page_Up.
func parseKey(name string) (Key, error) {
	if utf8.RuneCountInString(name) == 1 {
		char, _ := utf8.DecodeRuneInString(name)
		return characterKey(char)
	}
	names := keyNames()
	plain := strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(name))
	if key, ok := names[plain]; ok {
		return key, nil
	}
	return 0, errdefs.New(api.CodeInvalidArgument, "there is no key %.40q", name).
		WithHint("%sJoin keys with +, as in ctrl+shift+t. A key is one character, "+
			"or a name such as enter, tab, esc, space, up, pagedown or f5.",
			suggest.Name(plain, slices.Sorted(maps.Keys(names))))
}

func characterKey(char rune) (Key, error) {
	switch {
	case char == '\n' || char == '\r':
		return Return, nil
	case char == '\t':
		return Tab, nil
	case char >= ' ' && char <= '~':
		return Key(char), nil
	}
	return 0, errdefs.New(api.CodeInvalidArgument, "the character %q (%U) cannot be typed", char, char).
		WithHint("The keyboard has printable ASCII, tab and newline. " +
			"Put other text in a file with `mirage cp` (file_write).")
}

// NeedsShift reports whether the key is a character that takes Shift to type.
func (k Key) NeedsShift() bool {
	return k <= '~' && (unicode.IsUpper(rune(k)) || strings.ContainsRune(shifted, rune(k)))
}

// chord is keys that are down together, in the order in which they go down.
type chord []Key

// parseChord reads a combination such as cmd+shift+4 or ctrl++.
func parseChord(text string) (chord, error) {
	names := strings.Split(text, "+")
	if text == "+" || strings.HasSuffix(text, "++") {
		// The last key is the plus sign, which Split has turned into two empty names.
		names = append(names[:len(names)-2], "+")
	}
	if len(names) > maxCombination {
		return nil, errdefs.New(api.CodeInvalidArgument,
			"%.40q has more than %d keys", text, maxCombination)
	}
	var keys chord
	for _, name := range names {
		// People write Ctrl+C and mean no Shift.
		if len(names) > 1 {
			name = strings.ToLower(name)
		}
		key, err := parseKey(name)
		if err != nil {
			return nil, err
		}
		keys = keys.with(key)
	}
	return keys, nil
}

// with adds a key, and Shift where the key and the chord need it.
func (c chord) with(key Key) chord {
	if key.NeedsShift() {
		c = c.with(Shift)
	}
	if key >= 'a' && key <= 'z' && slices.Contains(c, Shift) {
		// Given a small letter with Shift, a VNC server concludes that Caps Lock is on.
		key = Key(unicode.ToUpper(rune(key)))
	}
	if slices.Contains(c, key) {
		return c
	}
	return append(c, key)
}

func (c chord) press() (events []Event) {
	for _, key := range c {
		events = append(events, KeyEvent{Key: key, Down: true})
	}
	return events
}

func (c chord) release() (events []Event) {
	for _, key := range slices.Backward(c) {
		events = append(events, KeyEvent{Key: key, Down: false})
	}
	return events
}

// stroke presses the keys and releases them.
func (c chord) stroke() []Event { return append(c.press(), c.release()...) }
