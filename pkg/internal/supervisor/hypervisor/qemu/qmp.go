package qemu

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mirage/mirage/pkg/internal/socketpair"
)

var errMonitorClosed = errors.New("QEMU has ended")

// commandTimeout leaves room for a pause, which first flushes a large disk.
const commandTimeout = 10 * time.Minute

// monitor is a client of the QEMU Machine Protocol. The libraries for it open
// their own socket by path, and none takes a context.
type monitor struct {
	conn *net.UnixConn
	// These channels close when QEMU has sent its greeting, and when the connection ends.
	greeted chan struct{}
	closed  chan struct{}
	// kill ends a QEMU that does not answer, and overdue then names the command.
	kill    func()
	overdue atomic.Pointer[string]
	// fileMu admits one command with a file at a time, since QEMU keeps only the last file.
	fileMu sync.Mutex

	// mu guards the fields below.
	mu     sync.Mutex
	lastID int
	// pending has the channel for each command's reply, by the command's id.
	pending  map[int]chan message
	watchers []*watcher
}

type command struct {
	Execute string `json:"execute,omitempty"`
	// OutOfBand is Execute for a command that does not wait for the ones before it.
	OutOfBand string `json:"exec-oob,omitempty"`
	Arguments any    `json:"arguments,omitempty"`
	ID        int    `json:"id"`

	// file travels with the command.
	file *os.File
}

// message is a greeting, a reply or an event.
type message struct {
	Greeting json.RawMessage `json:"QMP"`

	ID     int             `json:"id"`
	Return json.RawMessage `json:"return"`
	Error  *struct {
		Description string `json:"desc"`
	} `json:"error"`

	Event string    `json:"event"`
	Data  eventData `json:"data"`
}

// eventData has the fields that the driver reads, of all the events it watches.
type eventData struct {
	Reason string `json:"reason"`
	Error  string `json:"error"`
}

func newMonitor(conn *net.UnixConn, kill func()) *monitor {
	m := &monitor{
		conn:    conn,
		kill:    kill,
		greeted: make(chan struct{}),
		closed:  make(chan struct{}),
		pending: map[int]chan message{},
	}
	go m.listen()
	return m
}

func (m *monitor) listen() {
	defer close(m.closed)
	greet := sync.OnceFunc(func() { close(m.greeted) })
	decoder := json.NewDecoder(m.conn)
	for {
		var received message
		err := decoder.Decode(&received)
		// An event that nobody watches may give a field of eventData another type.
		_, wrongType := errors.AsType[*json.UnmarshalTypeError](err)
		if err != nil && !wrongType {
			return
		}
		if received.Greeting != nil {
			greet()
		} else {
			m.deliver(received)
		}
	}
}

func (m *monitor) deliver(received message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if reply, ok := m.pending[received.ID]; ok {
		delete(m.pending, received.ID)
		reply <- received
	}
	for _, w := range m.watchers {
		if slices.Contains(w.names, received.Event) {
			select {
			case w.events <- received:
			default:
			}
		}
	}
}

// negotiate waits for QEMU to speak, and turns on commands and events.
func (m *monitor) negotiate(ctx context.Context) error {
	if _, err := receive(ctx, m, m.greeted); err != nil {
		return err
	}
	capabilities := struct {
		Enable []string `json:"enable"`
	}{Enable: []string{"oob"}}
	return m.run(ctx, "qmp_capabilities", capabilities)
}

// ping sends an out-of-band command. The monitor's own thread answers it, so a QEMU that
// is busy with a disk does not look frozen. query-yank is the one such command that changes
// nothing.
func (m *monitor) ping(ctx context.Context) error {
	_, err := m.call(ctx, command{OutOfBand: "query-yank"})
	return err
}

// run executes a command whose result does not matter.
func (m *monitor) run(ctx context.Context, name string, arguments any) error {
	_, err := m.call(ctx, command{Execute: name, Arguments: arguments})
	return err
}

// query executes a command and decodes its result.
func query[T any](ctx context.Context, m *monitor, name string, arguments any) (T, error) {
	var result T
	raw, err := m.call(ctx, command{Execute: name, Arguments: arguments})
	if err != nil {
		return result, err
	}
	err = json.Unmarshal(raw, &result)
	return result, err
}

// connect gives QEMU one end of a new socket pair, for the next command that
// asks for it by name, and returns the other.
func (m *monitor) connect(ctx context.Context, name string) (*net.UnixConn, error) {
	ours, theirs, err := socketpair.Stream()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	m.fileMu.Lock()
	defer m.fileMu.Unlock()
	arguments := struct {
		Name string `json:"fdname"`
	}{Name: name}
	_, err = m.call(ctx, command{Execute: "getfd", Arguments: arguments, file: theirs})
	if err != nil {
		_ = ours.Close()
		return nil, err
	}
	return ours, nil
}

// call sends a command and waits for its reply.
func (m *monitor) call(ctx context.Context, c command) (json.RawMessage, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	reply := make(chan message, 1)
	m.mu.Lock()
	m.lastID++
	c.ID = m.lastID
	m.pending[c.ID] = reply
	m.mu.Unlock()

	line, err := json.Marshal(c)
	if err != nil {
		return nil, err
	}
	var rights []byte
	if c.file != nil {
		rights = syscall.UnixRights(int(c.file.Fd()))
	}
	if c.Execute != "" {
		// A command cannot be taken back. Run late, it could send the guest's writes to a
		// layer that has been deleted since, so a QEMU that misses the deadline is ended.
		deadline := time.AfterFunc(commandTimeout, func() {
			m.overdue.Store(&c.Execute)
			m.kill()
		})
		defer deadline.Stop()
	}
	if _, _, err := m.conn.WriteMsgUnix(line, rights, nil); err != nil {
		return nil, errMonitorClosed
	}
	received, err := receive(ctx, m, reply)
	if err != nil {
		return nil, err
	}
	if received.Error != nil {
		name := cmp.Or(c.Execute, c.OutOfBand)
		return nil, fmt.Errorf("QEMU refused %s: %s", name, received.Error.Description)
	}
	return received.Return, nil
}

// watcher holds the oldest unread event that has one of its names.
type watcher struct {
	names  []string
	events chan message
}

// watch subscribes to events by name. Call it before the command that causes the event.
func (m *monitor) watch(names ...string) (events <-chan message, stop func()) {
	w := &watcher{names: names, events: make(chan message, 1)}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watchers = append(m.watchers, w)
	return w.events, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.watchers = slices.DeleteFunc(m.watchers, func(other *watcher) bool { return other == w })
	}
}

// receive waits for something that the monitor will deliver.
func receive[T any](ctx context.Context, m *monitor, from <-chan T) (T, error) {
	var none T
	select {
	case value := <-from:
		return value, nil
	case <-ctx.Done():
		return none, ctx.Err()
	case <-m.closed:
	}
	// The value may have arrived just before the connection ended.
	select {
	case value := <-from:
		return value, nil
	default:
		return none, errMonitorClosed
	}
}
