//go:build linux

// Command probe makes system calls for the tests of mounts, on the host or in a guest.
// It works in the folder that is its argument. For each line of input, such as
// "rename a b noreplace", it prints one line: "ok", a value, or an error's name.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// waitLimit ends a wait for something that should come at once.
const waitLimit = 30 * time.Second

func main() {
	if err := os.Chdir(os.Args[1]); err != nil {
		log.Fatal(err)
	}
	unix.Umask(0o022)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(answer(lines.Text()))
	}
}

// call returns a value, which is empty if it has none to give.
type call func(words) (string, error)

func answer(line string) (result string) {
	// A wrong line, or a fault in a mapping, is an answer like any other.
	debug.SetPanicOnFault(true)
	defer func() {
		if cause := recover(); cause != nil {
			result = fmt.Sprint("panic: ", cause)
		}
	}()
	fields := strings.Fields(line)
	value, err := find(fields[0])(fields[1:])
	var errno syscall.Errno
	switch {
	case errors.As(err, &errno):
		return unix.ErrnoName(errno)
	case err != nil:
		return err.Error()
	case value == "":
		return "ok"
	default:
		return value
	}
}

func find(name string) call {
	for _, calls := range []map[string]call{pathCalls, fileCalls, describingCalls, processCalls, eventCalls} {
		if found := calls[name]; found != nil {
			return found
		}
	}
	// This one is in no table, since it leads back here.
	if name == "begin" {
		return begin
	}
	panic("no call " + name)
}

// action makes a call of a function that has no value.
func action(do func(words) error) call {
	return func(w words) (string, error) { return "", do(w) }
}

// words are the arguments of a call. A number or a list of flags that is left out is 0.
type words []string

// number reads a number as Go writes it, so 0644 is octal.
func (w words) number(i int) int64 {
	if i >= len(w) {
		return 0
	}
	n, err := strconv.ParseInt(w[i], 0, 64)
	if err != nil {
		panic(err)
	}
	return n
}

func (w words) mode(i int) uint32 { return uint32(w.number(i)) }

// data reads a word, which "abc*100" repeats.
func (w words) data(i int) []byte {
	text, count, repeated := strings.Cut(w[i], "*")
	if repeated {
		text = strings.Repeat(text, int(words{count}.number(0)))
	}
	return []byte(text)
}

// flags reads names with commas between them.
func (w words) flags(i int, known map[string]int) (flags int) {
	if i >= len(w) {
		return 0
	}
	for name := range strings.SplitSeq(w[i], ",") {
		flag, ok := known[name]
		if !ok {
			panic("no flag " + name)
		}
		flags |= flag
	}
	return flags
}
