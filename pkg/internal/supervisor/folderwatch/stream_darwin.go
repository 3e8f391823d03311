package folderwatch

import (
	"math"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// From Apple's FSEvents.h and CFString.h.
const (
	createNoDefer    = 0x2 // the first event after a quiet time comes at once
	createWatchRoot  = 0x4
	createFileEvents = 0x10
	sinceNow         = math.MaxUint64
	encodingUTF8     = 0x08000100
)

const latencySeconds = 0.02

// coreServices has the functions that a stream needs.
type coreServices struct {
	newString    func(allocator uintptr, text string, encoding uint32) uintptr
	newArray     func(allocator uintptr, values *uintptr, count int, callbacks uintptr) uintptr
	release      func(object uintptr)
	newQueue     func(label string, attributes uintptr) uintptr
	releaseQueue func(queue uintptr)
	newStream    func(
		allocator, callback, context, paths uintptr, since uint64, latency float64, flags uint32,
	) uintptr
	setQueue      func(stream, queue uintptr)
	start         func(stream uintptr) bool
	stop          func(stream uintptr)
	invalidate    func(stream uintptr)
	releaseStream func(stream uintptr)

	// retaining is kCFTypeArrayCallBacks, with which an array keeps its values alive.
	retaining uintptr
	// callback is receive, as a C function. A process can make only so many, so all streams share it.
	callback uintptr
}

var loadCoreServices = sync.OnceValues(func() (*coreServices, error) {
	const path = "/System/Library/Frameworks/CoreServices.framework/CoreServices"
	library, err := purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_GLOBAL)
	if err != nil {
		return nil, err
	}
	var c coreServices
	c.retaining, err = purego.Dlsym(purego.RTLD_DEFAULT, "kCFTypeArrayCallBacks")
	if err != nil {
		return nil, err
	}
	purego.RegisterLibFunc(&c.newString, purego.RTLD_DEFAULT, "CFStringCreateWithCString")
	purego.RegisterLibFunc(&c.newArray, purego.RTLD_DEFAULT, "CFArrayCreate")
	purego.RegisterLibFunc(&c.release, purego.RTLD_DEFAULT, "CFRelease")
	purego.RegisterLibFunc(&c.newQueue, purego.RTLD_DEFAULT, "dispatch_queue_create")
	purego.RegisterLibFunc(&c.releaseQueue, purego.RTLD_DEFAULT, "dispatch_release")
	purego.RegisterLibFunc(&c.newStream, library, "FSEventStreamCreate")
	purego.RegisterLibFunc(&c.setQueue, library, "FSEventStreamSetDispatchQueue")
	purego.RegisterLibFunc(&c.start, library, "FSEventStreamStart")
	purego.RegisterLibFunc(&c.stop, library, "FSEventStreamStop")
	purego.RegisterLibFunc(&c.invalidate, library, "FSEventStreamInvalidate")
	purego.RegisterLibFunc(&c.releaseStream, library, "FSEventStreamRelease")
	c.callback = purego.NewCallback(receive)
	return &c, nil
})

// receivers has the queue of each running stream, by its FSEventStreamRef.
var receivers = struct {
	sync.Mutex
	queues map[uintptr]*pathQueue
}{queues: map[uintptr]*pathQueue{}}

// receive is an FSEventStreamCallback. It runs on a thread of the system.
func receive(ref, _, count uintptr, paths **byte, flags *uint32, _ uintptr) {
	receivers.Lock()
	defer receivers.Unlock()
	queue := receivers.queues[ref]
	if queue == nil {
		return
	}
	allFlags := unsafe.Slice(flags, count)
	for i, path := range unsafe.Slice(paths, count) {
		queue.put(pathEvent{path: unix.BytePtrToString(path), flags: allFlags[i]})
	}
}

// stream is a running FSEventStreamRef, with the dispatch queue on which it calls receive.
type stream struct {
	system        *coreServices
	ref, dispatch uintptr
}

// startStream puts the events below top into queue. It returns nil if the system refuses.
func startStream(top string, queue *pathQueue) *stream {
	system, err := loadCoreServices()
	if err != nil {
		return nil
	}
	ref := system.createStream(top)
	if ref == 0 {
		return nil
	}
	receivers.Lock()
	receivers.queues[ref] = queue
	receivers.Unlock()

	const serial = 0
	s := &stream{system: system, ref: ref, dispatch: system.newQueue("mirage.folderwatch", serial)}
	system.setQueue(ref, s.dispatch)
	if !system.start(ref) {
		s.release()
		return nil
	}
	return s
}

func (c *coreServices) createStream(top string) uintptr {
	path := c.newString(0, top, encodingUTF8)
	if path == 0 {
		return 0
	}
	defer c.release(path)
	paths := c.newArray(0, &path, 1, c.retaining)
	if paths == 0 {
		return 0
	}
	defer c.release(paths)
	const flags = createNoDefer | createWatchRoot | createFileEvents
	return c.newStream(0, c.callback, 0, paths, sinceNow, latencySeconds, flags)
}

func (s *stream) stop() {
	s.system.stop(s.ref)
	s.release()
}

func (s *stream) release() {
	// The lock also waits for a callback that is still reading the stream's memory.
	receivers.Lock()
	delete(receivers.queues, s.ref)
	receivers.Unlock()
	s.system.invalidate(s.ref)
	s.system.releaseStream(s.ref)
	s.system.releaseQueue(s.dispatch)
}
