// Probe describes every file under a folder, one a line, in the same words on a
// host and in a guest. Being static, it also serves as a whole image.
package main

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

func main() {
	if err := os.Chdir(os.Args[1]); err != nil {
		log.Fatal(err)
	}
	firstNames := map[uint64]string{}
	err := filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err == nil {
			err = unix.Lstat(path, &stat)
		}
		if err != nil {
			return err
		}
		fmt.Printf("%q mode=%o owner=%d:%d%s", path, stat.Mode, stat.Uid, stat.Gid, xattrs(path))
		if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			fmt.Println() // an implied folder's time is anyone's guess
			return nil
		}
		if firstNames[stat.Ino] == "" {
			firstNames[stat.Ino] = path
		}
		fmt.Printf(" time=%d.%d links=%d inode=%q device=%x",
			stat.Mtim.Sec, stat.Mtim.Nsec, stat.Nlink, firstNames[stat.Ino], stat.Rdev)
		var content []byte
		if stat.Mode&unix.S_IFMT == unix.S_IFREG {
			content, err = os.ReadFile(path)
		}
		target, _ := os.Readlink(path)
		fmt.Printf(" target=%q sum=%.8x\n", target, sha256.Sum256(content))
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}

func xattrs(path string) (text string) {
	buffer := make([]byte, 4096)
	n, err := unix.Llistxattr(path, buffer)
	if err != nil {
		log.Fatal(err)
	}
	for _, name := range slices.Sorted(strings.SplitSeq(string(buffer[:n]), "\x00")) {
		// The host's own labels and umoci's notes are no part of an image.
		if name == "" || name == "security.selinux" || name == "user.rootlesscontainers" {
			continue
		}
		if n, err = unix.Lgetxattr(path, name, buffer); err != nil {
			log.Fatal(err)
		}
		text += fmt.Sprintf(" %s=%x", name, buffer[:n])
	}
	return text
}
