package mounts_test

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

var lockKinds = []string{"flock", "posix", "ofd"}

// eachKind repeats a script for each kind of lock, which replaces KIND. So each kind has a file
// and a descriptor of its own name.
func eachKind(script string) string {
	var all []string
	for _, kind := range lockKinds {
		all = append(all, strings.ReplaceAll(script, "KIND", kind))
	}
	return strings.Join(all, "\n")
}

const (
	openAll  = "open KIND KIND rdwr,creat"
	takeAll  = "trylock KIND KIND write"
	freeAll  = "trylock KIND KIND none"
	allTaken = "trylock KIND KIND write => EAGAIN"
	allFree  = takeAll + " | " + freeAll
)

// lockTest has one process that holds locks, and a rival that wants them.
type lockTest struct {
	box
	holder, rival       process
	newHolder, newRival func() process
}

func testLocks(b box) {
	between := func(name string, holder, rival func(box) process) {
		b.run(name, func(b box) {
			l := lockTest{box: b}
			l.newHolder = func() process { return withFiles(holder(b)) }
			l.newRival = func() process { return withFiles(rival(b)) }
			l.holder = l.newHolder()
			l.rival = l.newRival()
			// Each step leaves the files open and unlocked.
			l.conflicts()
			l.ranges()
			l.waiting()
			l.abandonedWaits()
			l.closing()
			l.children()
			l.endings()
		})
	}
	between("guest before host", box.guestProcess, box.hostProcess)
	between("host before guest", box.hostProcess, box.guestProcess)
	between("within the guest", box.guestProcess, box.guestProcess)
}

func withFiles(p process) process {
	p.t.Helper()
	p.do(eachKind(openAll))
	return p
}

func (l lockTest) conflicts() {
	l.holder.do(eachKind(takeAll))
	l.rival.do(eachKind(allTaken+" | trylock KIND KIND read => EAGAIN") + `
		trylock posix ofd write => EAGAIN | trylock ofd posix write => EAGAIN
		trylock posix flock write | trylock posix flock none`)
	l.holder.do(eachKind("trylock KIND KIND read"))
	l.rival.do(eachKind("trylock KIND KIND read | " + allTaken + " | " + freeAll))
	l.holder.do(eachKind(freeAll))
	l.rival.do(eachKind(allFree))
}

func (l lockTest) ranges() {
	l.holder.do(`
		trylock posix posix write 10 30 | trylock posix posix none 20 10
		trylock ofd ofd read 0x40000000 0`)
	l.rival.do(`
		trylock posix posix write 0 10 | trylock posix posix write 20 10
		trylock posix posix write 19 1 => EAGAIN | trylock posix posix read 39 5 => EAGAIN
		getlock posix posix write 25 100 => write 30 10 | getlock posix posix write 40 0
		trylock ofd ofd write 0 0x40000000 | trylock ofd ofd write 0x50000000 1 => EAGAIN
		getlock ofd ofd write => read 1073741824 0 | getlock ofd ofd read
	` + eachKind(freeAll))
	l.holder.do(eachKind(freeAll))
}

// The holder changes the files through a mapping, for which a host has no event. The rival
// has the old content in its cache, and reads again as soon as it has the lock.
func (l lockTest) waiting() {
	l.holder.do(eachKind(takeAll + " | pwrite KIND 0 old"))
	l.rival.do(eachKind(`
		pread KIND 0 9 => "old"
		begin KIND lock KIND KIND write ; pread KIND 0 9 ; mkdir KIND-granted | blocked KIND`))
	l.holder.do(eachKind("map KIND | poke KIND 0 new | unmap KIND | " + freeAll))
	for _, kind := range lockKinds {
		l.awaitFile(kind + "-granted")
	}
	l.rival.do(eachKind(`finish KIND => ok; "new"; ok`))
	l.holder.do(eachKind(allTaken))
	l.rival.do(eachKind(freeAll))
}

// Neither a wait that a signal ended nor that of a killed process may take the lock later.
func (l lockTest) abandonedWaits() {
	const wait = "begin KIND lock KIND KIND write | blocked KIND"
	l.holder.do(eachKind(takeAll))
	l.rival.do(eachKind(wait + " | interrupt KIND | finish KIND => EINTR"))
	killed := l.newRival()
	killed.do(eachKind(wait))
	killed.end("kill")
	l.holder.do(eachKind(freeAll))
	l.holder.do(eachKind(allFree))
}

// A lock ends with its own descriptor. On a disk a POSIX lock also ends with any other of the file.
func (l lockTest) closing() {
	l.holder.do(eachKind(takeAll + " | open second KIND rdonly | close second"))
	l.rival.do("trylock flock flock write => EAGAIN | trylock ofd ofd write => EAGAIN")
	l.holder.do(eachKind(takeAll + " | close KIND | " + openAll))
	l.rival.do(eachKind(allFree))
}

// A child shares the locks of its descriptors. A POSIX lock stays the parent's alone.
func (l lockTest) children() {
	l.holder.do(eachKind(takeAll) + " | spawn flock posix ofd | reap")
	l.rival.do(eachKind(allTaken))
	l.holder.do("spawn flock posix ofd | " + eachKind("close KIND"))
	l.rival.do(`
		trylock flock flock write => EAGAIN | trylock ofd ofd write => EAGAIN
		trylock posix posix write | trylock posix posix none`)
	l.holder.do("reap | " + eachKind(openAll))
	l.rival.do(eachKind(allFree))
}

func (l lockTest) endings() {
	l.holder.do(eachKind(takeAll))
	l.holder.end("exit")
	l.rival.do(eachKind(allFree))

	killed := l.newHolder()
	killed.do(eachKind(takeAll))
	l.rival.do(eachKind("begin KIND lock KIND KIND write | blocked KIND"))
	killed.end("kill")
	l.rival.do(eachKind("finish KIND | " + freeAll))
}

func testLocksAcrossSaves(b box) {
	guest, host := withFiles(b.guestProcess()), withFiles(b.hostProcess())
	guest.do(eachKind(takeAll + " | pwrite KIND 0 one"))
	b.h.Run("suspend", b.vm)
	b.h.Run("start", b.vm)
	host.do(eachKind(allTaken))
	guest.do(eachKind("pwrite KIND 0 two"))

	cannotWrite := func(p process) {
		b.t.Helper()
		calls, _ := parseScript(eachKind("pwrite KIND 0 bad"))
		for i, answer := range p.ask(calls...) {
			if answer == "ok" {
				b.t.Errorf("%s worked, although another holds the lock", calls[i])
			}
		}
		host.do(eachKind(`pread KIND 0 9 => "two"`))
	}
	fork := b
	fork.vm = "fork"
	b.h.Run("clone", b.vm, fork.vm, "--start")
	cannotWrite(fork.attach(guest.pipes))
	b.h.Run("rm", "--force", "--purge", fork.vm)
	host.do(eachKind(allTaken))
	guest.do(eachKind("pwrite KIND 0 two"))

	// A suspended VM holds nothing, so the host can come between.
	b.h.Run("suspend", b.vm)
	host.do(eachKind(takeAll))
	b.h.Run("start", b.vm)
	cannotWrite(guest)
	host.do(eachKind(freeAll))
	guest.do(eachKind(openAll + " | " + takeAll + " | pwrite KIND 0 new"))
}

func testSQLite(b box) {
	b.run("guest before host", func(b box) { testSQLiteWriteLock(b, b.guestCommand, b.hostCommand) })
	b.run("host before guest", func(b box) { testSQLiteWriteLock(b, b.hostCommand, b.guestCommand) })
	b.run("both at once", testSQLiteLosesNoUpdate)
}

func testSQLiteWriteLock(b box, holder, rival func(line string) *exec.Cmd) {
	b.onHost(`sqlite3 db 'create table t (who)'
		echo 'touch held; until test -e release || ! test -e held; do sleep 0.05; done' > hold`)
	transaction := holder(`sqlite3 db 'begin immediate' "insert into t values ('first')" '.shell sh hold' commit`)
	rig.Must(b.t, transaction.Start())
	b.awaitFile("held")
	const insert = `sqlite3 db "insert into t values ('second')"`
	refusal, _ := rival(insert).CombinedOutput()
	b.onHost("touch release")
	rig.Must(b.t, transaction.Wait())
	rig.Contains(b.t, string(refusal), "database is locked")

	b.output(rival(insert))
	rig.Equal(b.t, "the rows", b.output(holder("sqlite3 db 'select * from t'")), "first\nsecond")
}

func testSQLiteLosesNoUpdate(b box) {
	const (
		sqlite       = "sqlite3 -bail -cmd '.timeout 100000' -cmd 'pragma synchronous = off' db"
		update       = "'update t set n = n + 1;'"
		guestUpdates = 10
	)
	b.onHost("sqlite3 db 'create table t (n); insert into t values (0)'")
	guest := b.guestCommand(fmt.Sprintf("yes %s | head -n %d | %s", update, guestUpdates, sqlite))
	var complaints strings.Builder
	guest.Stderr = &complaints
	ended := make(chan error, 1)
	go func() { ended <- guest.Run() }()
	updates := guestUpdates
	for ; len(ended) == 0; updates++ {
		b.onHost(sqlite + " " + update)
		time.Sleep(10 * time.Millisecond) // SQLite's locks are not fair
	}
	if err := <-ended; err != nil {
		b.t.Fatalf("%v: %s", err, &complaints)
	}
	const check = "sqlite3 db 'pragma integrity_check; select n from t'"
	rig.Equal(b.t, "on the host", b.onHost(check), "ok\n"+strconv.Itoa(updates))
	rig.Equal(b.t, "in the guest", b.inGuest(check), "ok\n"+strconv.Itoa(updates))
}
