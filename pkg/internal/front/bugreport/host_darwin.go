package bugreport

import "golang.org/x/sys/unix"

func systemName() string {
	return "macOS " + sysctl("kern.osproductversion") + " (" + sysctl("kern.osversion") + ")"
}

func processorName() string {
	return sysctl("machdep.cpu.brand_string") + " in a " + sysctl("hw.model")
}

func sysctl(name string) string {
	value, err := unix.Sysctl(name)
	if err != nil {
		return "unknown"
	}
	return value
}
