package mounts_test

import (
	"fmt"
	"strings"

	"github.com/mirage/mirage/tests/rig"
)

// No command begins between a change and its event, so only the host's own events can bring it.
func testEvents(b box) {
	for _, c := range []struct {
		name, watched, change, events string
		// look is a call that the watcher makes as soon as it has the events.
		look string
	}{
		{"create", "d", "open f d/new wronly,creat", "create:new", "stat d/new type => file"},
		{"write", "d", "append d/file er", "modify:file", `cat d/file => "older"`},
		{"close", "d", "put d/file new", "close_write:file", `cat d/file => "new"`},
		{"watched file", "d/file", "overwrite d/file new", "modify:", `cat d/file => "new"`},
		{"chmod", "d", "chmod d/file 0755", "attrib:file", "stat d/file mode => 0755"},
		{"delete", "d", "unlink d/file", "delete:file", "cat d/file => ENOENT"},
		{"delete unseen", "d", "unlink d/unseen", "delete:unseen", "ls d => [file sub/]"},
		{"mkdir", "d", "mkdir d/new", "create:new", "ls d/new => []"},
		{"rmdir", "d", "rmdir d/sub", "delete:sub", "ls d/sub => ENOENT"},
		{"rename", "d", "rename d/file d/new", "moved_from:file moved_to:new", `cat d/new => "old"`},
		{"save by rename", "d", "put d/tmp saved | rename d/tmp d/file", "moved_to:file", `cat d/file => "saved"`},
		{"subfolder", "d/sub", "mkdir d/sub/new", "create:new", "ls d/sub => [new/]"},
	} {
		b.run(c.name, func(b box) {
			host, guest := b.hostProcess(), b.guestProcess()
			host.do("mkdir d | mkdir d/sub | put d/file old | put d/unseen old")
			look, answer := parseScript(c.look)
			guest.do(fmt.Sprintf(`cat d/file => "old" | cat d/new => ENOENT | watch %s
				begin watcher await %s ; %s ; mkdir woken`, c.watched, c.events, look[0]))
			host.do(c.change)
			b.awaitFile("woken")
			guest.do(fmt.Sprintf("finish watcher => ok; %s; ok", answer[0]))
		})
	}
	b.run("no echo", testOwnChangesComeOnce)
	b.run("made anew", func(b box) {
		host, guest := b.hostProcess(), b.guestProcess()
		host.do("mkdir d")
		guest.do("watch d")
		host.do("rmdir d | mkdir d")
		guest.do("await attrib:")
		host.do("mkdir d/new")
		guest.do("await create:new")
	})
	b.run("while suspended", func(b box) {
		host, guest := b.hostProcess(), b.guestProcess()
		host.do("put edited old | put deleted old")
		guest.do("ls . => [deleted edited] | watch .")
		b.h.Run("suspend", b.vm)
		host.do("append edited er | unlink deleted | mkdir new")
		guest.do("await modify:edited delete:deleted create:new")
	})
}

// The host sees the guest's changes as events too. Sent back, they would make a tool build twice.
func testOwnChangesComeOnce(b box) {
	guest := b.guestProcess()
	guest.do("watch . | put own x | rename own moved | unlink moved")
	b.hostProcess().do("mkdir last")
	guest.do("await create:last")
	events, _, _ := strings.Cut(guest.ask("events")[0], " create:last")
	rig.Equal(b.t, "the events", events,
		"[create:own modify:own close_write:own moved_from:own moved_to:moved delete:moved")
}
