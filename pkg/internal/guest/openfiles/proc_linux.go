package openfiles

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The functions here make their system calls themselves, since package os would double
// their number. A process can end at any time, so what cannot be read counts as empty.

func procPath(pid int, name string) string {
	return "/proc/" + strconv.Itoa(pid) + "/" + name
}

func descriptorPath(pid, fd int) string {
	return procPath(pid, "fd/"+strconv.Itoa(fd))
}

func readText(path string) string {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	var text strings.Builder
	var buffer [4096]byte
	for {
		n, _ := unix.Read(fd, buffer[:])
		if n <= 0 {
			return text.String()
		}
		text.Write(buffer[:n])
	}
}

// listNumbers returns the entries of a folder whose names are numbers.
func listNumbers(path string) []int {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var names []string
	var buffer [8192]byte
	for {
		n, _ := unix.Getdents(fd, buffer[:])
		if n <= 0 {
			return parseNumbers(names)
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
	}
}

func parseNumbers(words []string) []int {
	var numbers []int
	for _, word := range words {
		if number, err := strconv.Atoi(word); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

// processes lists the processes, without the kernel's threads if it can tell them cheaply.
func processes() []int {
	all := listNumbers("/proc")
	// In a PID namespace, number 2 is an ordinary process.
	if readText("/proc/2/comm") != "kthreadd\n" {
		return all
	}
	isKernel := map[int]bool{2: true}
	for _, pid := range parseNumbers(strings.Fields(readText("/proc/2/task/2/children"))) {
		isKernel[pid] = true
	}
	return slices.DeleteFunc(all, func(pid int) bool { return isKernel[pid] })
}

// descriptorsOf returns a process's descriptors, and the thread under which /proc shows
// them. That is another thread than the first if the first has ended.
func descriptorsOf(pid int) (thread int, fds []int) {
	fds = listNumbers(procPath(pid, "fd"))
	if len(fds) > 0 {
		return pid, fds
	}
	for _, other := range listNumbers(procPath(pid, "task")) {
		if other != pid {
			return other, listNumbers(procPath(other, "fd"))
		}
	}
	return pid, nil
}

// processOf returns the process that a thread belongs to.
func processOf(thread int) (int, error) {
	_, rest, _ := strings.Cut(readText(procPath(thread, "status")), "\nTgid:\t")
	number, _, _ := strings.Cut(rest, "\n")
	return strconv.Atoi(number)
}

type fileID struct{ device, inode uint64 }

// identify tells which file a path leads to, from what the kernel has cached.
func identify(path string) (file fileID, isRegular bool) {
	const flags = unix.AT_STATX_DONT_SYNC | unix.AT_NO_AUTOMOUNT
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, flags, unix.STATX_TYPE|unix.STATX_INO, &stat); err != nil {
		return fileID{}, false
	}
	file = fileID{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}
	return file, stat.Mode&unix.S_IFMT == unix.S_IFREG
}

func (f fileID) isOpenAs(thread, fd int) bool {
	found, _ := identify(descriptorPath(thread, fd))
	return found == f
}

// descriptorsIn returns the descriptors that a thread has for the file.
func (f fileID) descriptorsIn(thread int) []int {
	all := listNumbers(procPath(thread, "fd"))
	return slices.DeleteFunc(all, func(fd int) bool { return !f.isOpenAs(thread, fd) })
}

// ownPath names the file behind one of our descriptors, for calls that refuse O_PATH.
func ownPath(fd int) string {
	return descriptorPath(os.Getpid(), fd)
}
