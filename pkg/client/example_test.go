package client_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/client"
)

// This runs one command in a fresh VM. Without an Image, that is a small busybox system.
func Example() {
	ctx := context.Background()
	c, err := client.Open(ctx, client.FromEnv())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	out, err := c.Command(ctx, api.RunArgs{}, "uname").Output()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(string(out))
	// Output: Linux
}

func ExampleCall() {
	ctx := context.Background()
	c, err := client.Open(ctx, client.FromEnv())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	created, err := client.Call(ctx, c, api.VMCreate, api.CreateArgs{Name: "example"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(created.Name, "is", created.State)

	_, err = client.Call(ctx, c, api.VMCreate, api.CreateArgs{Name: "example"})
	if refused, ok := errors.AsType[*api.Error](err); ok {
		fmt.Println(refused.Code)
	}

	_, err = client.Call(ctx, c, api.VMDelete, api.DeleteArgs{Name: "example", Confirm: true})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// example is stopped
	// already_exists
}

func ExampleStart() {
	ctx := context.Background()
	c, err := client.Open(ctx, client.FromEnv())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	command := api.CommandArgs{Command: "echo working; exit 3"}
	job, err := client.Start(ctx, c, api.VMRun, api.RunArgs{CommandArgs: command})
	if err != nil {
		log.Fatal(err)
	}
	// Another process could do the rest, given the job's id.
	result, err := client.Wait(ctx, c, api.VMRun, job)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%q, status %d\n", result.Stdout, result.ExitCode)
	// Output: "working\n", status 3
}

func ExampleVM_Command() {
	ctx := context.Background()
	c, err := client.Open(ctx, client.FromEnv())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	vm, err := c.TempVM(ctx, api.RunArgs{})
	if err != nil {
		log.Fatal(err)
	}
	defer vm.Close()

	sort := vm.Command(ctx, "sort")
	sort.Stdin = strings.NewReader("pear\napple\n")
	sort.Stdout = os.Stdout
	if err := sort.Run(); err != nil {
		log.Fatal(err)
	}

	_, err = vm.Command(ctx, "sh", "-c", "echo no luck >&2; exit 7").Output()
	if exit, ok := errors.AsType[*client.ExitError](err); ok {
		fmt.Printf("%d: %s", exit.ExitCode(), exit.Stderr)
	}
	// Output:
	// apple
	// pear
	// 7: no luck
}

// This starts a server, waits until it is ready, and stops it with a signal.
func ExampleCmd_Signal() {
	ctx := context.Background()
	c, err := client.Open(ctx, client.FromEnv())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	server := c.Command(ctx, api.RunArgs{}, "sh", "-c", "echo ready; exec sleep 1000")
	stdout, err := server.StdoutPipe()
	if err != nil {
		log.Fatal(err)
	}
	if err := server.Start(); err != nil {
		log.Fatal(err)
	}
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	fmt.Print(line)

	if err := server.Signal("SIGTERM"); err != nil {
		log.Fatal(err)
	}
	if exit, ok := errors.AsType[*client.ExitError](server.Wait()); ok {
		fmt.Println(exit.ExitCode())
	}
	// Output:
	// ready
	// 143
}

func ExampleVM_FS() {
	ctx := context.Background()
	c, err := client.Open(ctx, client.FromEnv())
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	vm, err := c.TempVM(ctx, api.RunArgs{})
	if err != nil {
		log.Fatal(err)
	}
	defer vm.Close()

	err = vm.WriteFile(ctx, "/srv/notes/hello.txt", strings.NewReader("Hello"), 0o644)
	if err != nil {
		log.Fatal(err)
	}
	files := vm.FS(ctx, "/srv")
	fmt.Println(fs.Glob(files, "*/*.txt"))

	content, err := files.ReadFile("notes/hello.txt")
	fmt.Println(string(content), err)

	_, err = files.Stat("missing")
	fmt.Println(errors.Is(err, fs.ErrNotExist))
	// Output:
	// [notes/hello.txt] <nil>
	// Hello <nil>
	// true
}
