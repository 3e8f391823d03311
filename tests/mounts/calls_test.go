package mounts_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/mirage/mirage/tests/rig"
)

func testAccess(b box) {
	b.likeADisk(`
		put plain x | put program x | put mine x | mkdir folder | symlink plain link
		chmod program 0755 | chmod mine 0700
		access plain r,w | access plain x => EACCES | access plain r,x => EACCES | access link x => EACCES
		access program r,w,x | access mine x | access folder r,w,x | access missing => ENOENT
		chmod plain 0744 | access plain x | chmod plain 0600 | access plain x => EACCES
		become 1234 1234
		access plain x => EACCES | access program r,x | access folder r,x`)

	guest := b.guestProcess()
	guest.do("access /frozen r,x | access /frozen w => EROFS | access program x")
	b.hostProcess().do("chmod program 0644")
	guest.do("access program x => EACCES")
	rig.Equal(b.t, "a shell's test -x", b.inGuest("test -x program || test -x plain || echo no"), "no")
}

func testGitAsOtherUsers(b box) {
	b.onHost(`for dir in . deep/below; do
		git init -q $dir && echo one > $dir/file && git -C $dir add file &&
		git -C $dir -c user.name=Test -c user.email=test@example.com commit -qm first &&
		echo two > $dir/file || exit
	done`)
	b.inGuest("useradd -m developer")
	status := fmt.Sprintf("cd %s && git status -suno && cd deep/below && git status -s", b.guest)
	const want = " M file\n M file"
	for _, user := range []string{"root", "developer", "4321:4321"} {
		got := b.output(b.h.Command("exec", b.vm, "-u", user, "--", status))
		rig.Equal(b.t, "git status as "+user, got, want)
	}
	rig.Equal(b.t, "after su", b.inGuest("su - developer -c '"+status+"'"), want)

	const commit = "git -c user.name=Test -c user.email=test@example.com commit -qam second"
	b.inGuest(fmt.Sprintf("su - developer -c 'cd %s && %s'", b.guest, commit))
	rig.Equal(b.t, "that user's commit", b.onHost("git log -1 --format=%s && git status -suno"), "second")
	rig.Equal(b.t, "git status as root again", b.inGuest(status), " M file")
}

func testOwners(b box) {
	const owners = `
		stat data owner mode => 999:999 0700 | stat data/file owner => 999:999 | stat data/sub owner => 999:999
		stat moved owner => 70:71 | stat other-name owner => 70:71
		stat group owner => 5:6`
	// A symbolic link takes no extended attribute, so its owner lasts only until a restart.
	const ownersOfLinks = " | stat data/link owner => 999:999 | stat link owner => 8:9"
	b.likeADisk(`
		mkdir data | lchown data 999 999 | chmod data 0700
		put file x | lchown file 70 71 | link file other-name | rename file moved
		put group x | lchown group 5 5 | lchown group -1 6 | symlink group link | lchown link 8 9
		put again x | lchown again 5 5 | unlink again | put again x | stat again owner => 0:0
		put back x | lchown back 5 5 | lchown back 0 0 | stat back owner => 0:0
		put read-only x | chmod read-only 0444 | lchown read-only 3 4 | stat read-only owner mode => 3:4 0444
		listxattr data => [] | listxattr moved => []
		become 999 999
		put data/file x | mkdir data/sub | symlink file data/link` + owners + ownersOfLinks)

	host := b.hostProcess()
	for _, name := range []string{"data", "data/file", "moved", "link"} {
		host.do(fmt.Sprintf("stat %s owner => %d:%d", name, os.Getuid(), os.Getgid()))
	}
	host.do("ls data => [file link@ sub/] | append moved edited")
	b.h.Run("restart", b.vm)
	b.guestProcess().do(owners)
	elsewhere := b.h.Run("run", "--mount", b.host+":/other", "-w", "/other", "--", "stat -c %u:%g data data/file moved")
	rig.Equal(b.t, "in another VM", elsewhere, "999:999\n999:999\n70:71\n")
}

func testRenameFlags(b box) {
	b.likeADisk(`
		put a one | put b two | mkdir d | put d/inner three | mkdir empty | symlink nowhere link
		rename a b noreplace => EEXIST | rename a link noreplace => EEXIST | rename d empty noreplace => EEXIST
		rename a c noreplace | cat a => ENOENT | cat c => "one" | cat b => "two"
		open held b rdonly
		rename b c exchange | cat b => "one" | cat c => "two" | pread held 0 9 => "two"
		rename b missing exchange => ENOENT | rename b c exchange,noreplace => EINVAL
		rename b d exchange | cat b/inner => "three" | cat d => "one"
		rename b/inner link exchange | readlink b/inner => nowhere | cat link => "three"
		rename b empty exchange | ls b => [] | ls empty => [inner@] | put empty/new four
		rename empty empty/new exchange => EINVAL`)
	b.hostProcess().do(`ls . => [b/ c d empty/ link] | cat c => "two" | cat empty/new => "four"`)
	rig.Equal(b.t, "mv --no-clobber", b.inGuest("mv -n c d; mv -n c e && cat d e"), "onetwo")
}

func testPipesAndSockets(b box) {
	const made = `
		mkdir d | mkfifo d/pipe | listen server d/socket | put d/file x
		ls d => [file pipe| socket=] | stat d/pipe type mode => pipe 0644 | stat d/socket type => socket
		mkfifo d/pipe => EEXIST | mkfifo d/file => EEXIST | mkdir d/pipe => EEXIST
		listen second d/socket => EADDRINUSE
		chmod d/socket 0660 | lchown d/socket 7 8 | stat d/socket mode owner => 0660 7:8
		open reader d/pipe rdwr`
	const used = `
		open writer d/pipe wronly | write writer piped | read reader 9 => "piped"
		rename d e | rename e/socket e/moved | ls e => [file moved= pipe|]
		connect client e/moved | accept server peer | write client sent | read peer 9 => "sent"
		rename e/pipe e/file | stat e/file type => pipe | ls e => [file| moved=]
		rmdir e => ENOTEMPTY | mkdir f | rename f e => ENOTEMPTY
		put plain x | rename plain e/file | cat e/file => "x" | unlink e/file
		rmdir e => ENOTEMPTY | unlink e/moved | connect client e/moved => ENOENT | ls e => [] | rmdir e`
	b.diskProcess().do(made + used)
	guest := b.guestProcess()
	guest.do(made)
	b.hostProcess().do("ls d => [file] | put d/more x | unlink d/more")
	// Their names must not depend on what the guest's kernel remembers.
	b.inGuest("echo 2 > /proc/sys/vm/drop_caches")
	guest.do(used)
	b.hostProcess().do("ls . => [f/]")
}

func testFallocateAndHoles(b box) {
	b.likeADisk(`
		open f grown rdwr,creat
		fallocate f grow 0 0x200000 | fstat f size mib => 2097152 2 | pread f 5 2 => "\x00\x00"
		fallocate f keep 0 0x400000 | fstat f size mib => 2097152 4
		open f punched rdwr,creat | write f x*0x300000 | pread f 0xfffff 2 => "xx"
		fallocate f punch,keep 0x100000 0x100000 | fstat f size mib => 3145728 2 | pread f 0xfffff 2 => "x\x00"
		lseek f 0 hole => 1048576 | lseek f 0x100000 data => 2097152 | lseek f 0x200000 hole => 3145728
		fallocate f zero 1 2 | pread f 0 4 => "x\x00\x00x"
		fallocate f punch 0 1 => ENOTSUP
		open f sparse rdwr,creat | pwrite f 0x100000 x | ftruncate f 0x300000
		lseek f 0 data => 1048576 | lseek f 0 hole => 0 | lseek f 0x200000 data => ENXIO
		open f sparse rdonly | fallocate f grow 0 1 => EBADF`)
	b.hostProcess().do("stat grown size mib => 2097152 4 | stat punched mib => 2 | stat sparse mib => 0")
}

func testUnnamedFiles(b box) {
	const made = `
		mkdir d | open kept d rdwr,tmpfile 0640 | open lost d rdwr,tmpfile | open never d rdwr,tmpfile,excl
		write kept one | write lost two | pread lost 0 9 => "two" | fstat kept links mode => 0 0640 | ls d => []`
	const named = `
		put taken x | flink kept taken => EEXIST | flink never d/never => ENOENT
		flink kept d/named | write kept more | stat d/named links size => 1 7 | close lost | ls d => [named]`
	b.diskProcess().do(made + named)
	guest, host := b.guestProcess(), b.hostProcess()
	guest.do(made)
	host.do("ls d => []")
	guest.do(named)
	host.do(`ls d => [named] | cat d/named => "onemore" | stat d/named mode => 0640`)
}

func testExtendedAttributes(b box) {
	b.likeADisk(`
		put f x | mkdir d | listxattr f => [] | getxattr f user.a => ENODATA
		setxattr f user.a one replace => ENODATA | setxattr f user.a one create
		setxattr f user.a two create => EEXIST | setxattr f user.a two replace
		setxattr f user.empty x*0 | setxattr f user.long x*2000 | setxattr d user.b three
		removexattr f user.long | removexattr f user.long => ENODATA
		rename f g | link g h | listxattr h => [user.a="two" user.empty=""] | listxattr d => [user.b="three"]`)
	b.hostProcess().do(`getxattr g user.a => "two" | setxattr g user.a host | removexattr d user.b`)
	b.guestProcess().do(`getxattr g user.a => "host" | listxattr d => []`)
}

func testHardLinks(b box) {
	b.likeADisk(`
		put a one | mkdir d | link a d/b | stat a links size => 2 3 | cat d/b => "one"
		append a two | stat d/b size => 6 | cat d/b => "onetwo"
		chmod d/b 0600 | truncate d/b 2 | stat a mode size => 0600 2
		rename a d/b | ls . => [a d/]
		unlink a | stat d/b links => 1 | append d/b ly | cat d/b => "only"`)

	// The guest meets these two names apart.
	b.hostProcess().do("put first one | link first d/second")
	guest := b.guestProcess()
	guest.do(`
		cat first => "one" | cat d/second => "one"
		append first two | stat d/second size links => 6 2 | cat d/second => "onetwo"
		open a first rdwr | open b d/second rdwr
		trylock a flock write | trylock b flock write => EAGAIN
		trylock a ofd write | trylock b ofd write => EAGAIN
		map a | map b | poke a 0 ONE | peek b => "ONEtwo" | unmap a | unmap b`)
	inodes := guest.ask("stat first inode", "stat d/second inode")
	rig.Equal(b.t, "the second name's inode", inodes[1], inodes[0])
	b.hostProcess().do("unlink first")
	guest.do(`append d/second ! | stat d/second links => 1 | cat d/second => "ONEtwo!"`)
}

func testUmask(b box) {
	const modes = `
		stat open mode => 0666 | stat open-folder mode => 0777 | stat program mode => 0777
		stat shared mode => 0664 | stat private mode => 0600 | stat private-folder mode => 0700
		stat read-only mode => 0400 | cat read-only => "written"`
	b.likeADisk(`
		umask 0 | put open x | mkdir open-folder | open f program wronly,creat 0777
		umask 002 | put shared x
		umask 077 | put private x | mkdir private-folder
		open f read-only wronly,creat 0444 | write f written` + modes)
	b.hostProcess().do(modes)
}

// The work is measured by how many files the guest's kernel comes to know.
func testShortListing(b box) {
	const files = 10_000
	for i := range files {
		rig.Must(b.t, os.WriteFile(filepath.Join(b.host, strconv.Itoa(i)), nil, 0o644))
	}
	inodes := func() int {
		count, err := strconv.Atoi(strings.Fields(b.h.Sh(b.vm, "cat /proc/sys/fs/inode-nr"))[0])
		rig.Must(b.t, err)
		return count
	}
	before := inodes()
	page := rig.JSON[struct{ Entries []struct{} }](b.h, "file", "ls", b.vm, b.guest, "--limit", "5")
	rig.Equal(b.t, "entries", len(page.Entries), 5)
	if added := inodes() - before; added > files/5 {
		b.t.Errorf("the guest looked at %d files to list five", added)
	}
	rig.Equal(b.t, "the whole listing", b.inGuest("ls -U | sort -u | wc -l"), strconv.Itoa(files))
	rig.Must(b.t, os.RemoveAll(b.host))
}

// So many files in a row are made without waiting for the host.
func testUnpacking(b box) {
	const describe = `find . -mindepth 1 -printf '%p %y %m %T@\n' | LC_ALL=C sort; cat */*`
	want := b.onHost(`mkdir source; cd source
		for d in a b c; do mkdir $d; for i in $(seq 30); do seq $i > $d/$i.txt; done; done
		seq 30000 > b/large.txt; chmod 444 c/1*.txt; chmod 750 b; touch -d @1000000000 */* *
		tar c --owner=7 --group=8 -f ../tree.tar *; ` + describe)
	rig.Equal(b.t, "in the guest", b.inGuest("mkdir copy; cd copy; tar xf ../tree.tar; "+describe), want)
	b.inGuest("mkdir second; tar xf tree.tar -C second")
	rig.Equal(b.t, "on the host", b.onHost("cd second; "+describe), want)
	rig.Equal(b.t, "the inodes", b.inGuest("stat -c %i second/*/9.txt"), b.onHost("stat -c %i second/*/9.txt"))
	rig.Equal(b.t, "files of other owners", b.inGuest("find second/* ! -uid 7"), "")
}
