// Package objc stands in for purego's, with a toy runtime. As on a Mac, an
// unknown selector, a message to a freed object, and the use of a machine off its
// queue each end the process.
package objc

import (
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
)

type (
	ID    uintptr
	Class uintptr
	SEL   string
	Block struct{ run reflect.Value }
)

// object is what an ID stands for: its methods, by selector.
type object map[SEL]any

var (
	objects sync.Map
	lastID  atomic.Uintptr
	// onQueue is the queue whose block is running.
	onQueue  atomic.Uintptr
	dispatch sync.Mutex
)

// GlobalQueue is the background queue.
const GlobalQueue = 1

func add(build func(self ID) object) ID {
	id := ID(lastID.Add(1))
	methods := build(id)
	methods["init"] = func() ID { return id }
	methods["release"] = func() { objects.Delete(id) }
	objects.Store(id, methods)
	return id
}

func RegisterName(name string) SEL { return SEL(name) }

func GetClass(name string) Class {
	build := class(name)
	if build == nil {
		return 0
	}
	return Class(add(func(ID) object {
		return object{
			"alloc":                       func() ID { return add(build) },
			"instancesRespondToSelector:": func(sel SEL) bool { return build(0)[sel] != nil },
		}
	}))
}

func (id ID) Send(sel SEL, args ...any) ID { return Send[ID](id, sel, args...) }

// Send panics unless the arguments and the result have the method's very types.
func Send[T any](id ID, sel SEL, args ...any) (result T) {
	methods, alive := objects.Load(id)
	if !alive || methods.(object)[sel] == nil {
		panic(fmt.Sprintf("unrecognized selector %s sent to instance %d", sel, id))
	}
	if results := call(reflect.ValueOf(methods.(object)[sel]), args...); len(results) > 0 {
		return results[0].Interface().(T)
	}
	return result
}

func call(function reflect.Value, args ...any) []reflect.Value {
	var values []reflect.Value
	for _, arg := range args {
		values = append(values, reflect.ValueOf(arg))
	}
	return function.Call(values)
}

func NewBlock(run any) Block { return Block{reflect.ValueOf(run)} }
func (Block) Release()       {}

// DispatchSync is dispatch_sync.
func DispatchSync(queue uintptr, block Block) {
	dispatch.Lock()
	defer dispatch.Unlock()
	onQueue.Store(queue)
	defer onQueue.Store(0)
	call(block.run, block)
}
