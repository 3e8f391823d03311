package objc

import (
	"errors"
	"net"

	"github.com/mirage/mirage/tests/apple/standin/framework"
)

func class(name string) func(self ID) object {
	settings := framework.Current().Settings()
	switch {
	case name == "NSString":
		return nsString
	case name == "_VZVNCAuthenticationSecurityConfiguration":
		return vncSecurity
	case name == "_VZVNCServer" && !settings.NoVNC:
		return vncServer
	case name == "VZMacGuestProvisioningOptions" && settings.Has(27):
		return provisioning
	case name == "VZMacOSVirtualMachineStartOptions":
		return startOptions
	}
	return nil
}

func nsString(self ID) object {
	var value string
	return object{
		"initWithUTF8String:": func(text string) ID {
			value = text
			return self
		},
		"UTF8String": func() string { return value },
	}
}

func newString(value string) ID { return add(nsString).Send("initWithUTF8String:", value) }
func text(id ID) string         { return Send[string](id, "UTF8String") }

func newError(err error) ID {
	failure, ok := errors.AsType[*framework.Error](err)
	if !ok {
		return 0
	}
	return add(func(ID) object {
		return object{
			"domain":               func() ID { return newString(failure.Domain) },
			"code":                 func() int { return failure.Code },
			"localizedDescription": func() ID { return newString(failure.LocalizedDescription) },
		}
	})
}

// AddMachine makes a machine an object that may be used only on its queue.
func AddMachine(id ID, queue uintptr, machine *framework.Machine) {
	use := func() *framework.Machine {
		if onQueue.Load() != queue {
			panic("a VZVirtualMachine was used off its queue")
		}
		return machine
	}
	objects.Store(id, object{
		"(machine)": use,
		"startWithOptions:completionHandler:": func(options ID, completion Block) {
			machine := use()
			framework.Current().Note("account %s", Send[string](options, "(account)"))
			go func() { call(completion.run, completion, newError(machine.Start())) }()
		},
	})
}

func provisioning(ID) object {
	var name, password, remoteLogin string
	return object{
		"setFullName:": func(value ID) { text(value) },
		"setUsername:": func(value ID) { name = text(value) },
		"setPassword:": func(value ID) { password = text(value) },
		"setEnablesRemoteLogin:": func(on bool) {
			if on {
				remoteLogin = " with Remote Login"
			}
		},
		"(name)":    func() string { return name },
		"(account)": func() string { return name + ":" + password + remoteLogin },
	}
}

func startOptions(ID) object {
	var account string
	return object{
		"setGuestProvisioningOptions:error:": func(options ID, failure *ID) bool {
			if Send[string](options, "(name)") == "root" {
				*failure = newError(framework.Fail(40002, "The user name is not valid."))
				return false
			}
			account = Send[string](options, "(account)")
			return true
		},
		"(account)": func() string { return account },
	}
}

func vncSecurity(self ID) object {
	var password string
	return object{
		"initWithPassword:": func(value ID) ID {
			password = text(value)
			return self
		},
		"(password)": func() string { return password },
	}
}

// vncServer listens on loopback alone, unlike the real one.
func vncServer(self ID) object {
	var (
		password string
		machine  *framework.Machine
		listener *net.TCPListener
		asked    bool
	)
	return object{
		"initWithPort:queue:securityConfiguration:": func(_ uint16, queue uintptr, security ID) ID {
			if queue != GlobalQueue {
				panic("the VNC server's queue never runs")
			}
			password = Send[string](security, "(password)")
			return self
		},
		"setVirtualMachine:": func(id ID) { machine = Send[*framework.Machine](id, "(machine)") },
		"start": func() {
			var err error
			listener, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
			if err != nil {
				panic(err)
			}
			go func() {
				for {
					conn, err := listener.AcceptTCP()
					if err != nil {
						return
					}
					_ = machine.ServeScreen(conn, password)
				}
			}()
		},
		// The port is not known at once.
		"port": func() uint16 {
			if !asked {
				asked = true
				return 0
			}
			return uint16(listener.Addr().(*net.TCPAddr).Port)
		},
		"stop": func() { _ = listener.Close() },
	}
}
