package bugreport

import (
	"os"
	"regexp"
	"strings"
)

func systemName() string {
	return firstMatch("/etc/os-release", `(?m)^PRETTY_NAME="?([^"\n]*)`)
}

// processorName falls back to the part number, which is all that an arm64 kernel gives.
func processorName() string {
	return firstMatch("/proc/cpuinfo", `(?m)^(?:model name|CPU part)\s*: (.*)`)
}

// firstMatch returns what the pattern's group first matches in a file.
func firstMatch(path, pattern string) string {
	content, _ := os.ReadFile(path)
	match := regexp.MustCompile(pattern).FindSubmatch(content)
	if match == nil {
		return "unknown"
	}
	return strings.TrimSpace(string(match[1]))
}
