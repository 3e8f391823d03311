package dockerfile

import (
	"strings"

	"github.com/mirage/mirage/pkg/api"
)

// architectures has the names that a platform may use without a system before them.
var architectures = map[string]api.Arch{
	"amd64": api.AMD64, "x86_64": api.AMD64, "x86-64": api.AMD64,
	"arm64": api.ARM64, "aarch64": api.ARM64,
	"386": "386", "i386": "386", "arm": "arm", "armhf": "arm", "armel": "arm",
	"loong64": "loong64", "mips64le": "mips64le", "ppc64le": "ppc64le", "riscv64": "riscv64", "s390x": "s390x",
}

// parsePlatform returns the architecture of a Linux platform, which is empty for plain "linux".
// It may be one that Mirage lacks, since a Dockerfile often has an unused stage for each.
func parsePlatform(platform string) (api.Arch, error) {
	parts := strings.Split(strings.ToLower(platform), "/")
	if arch, known := architectures[parts[0]]; known && len(parts) == 1 {
		return arch, nil
	}
	switch {
	case parts[0] == "" || len(parts) > 3 || len(parts) > 1 && parts[1] == "":
		return "", invalid("%.100q is not a platform", platform).
			WithHint("Write it as in linux/arm64. A variable in it needs an ARG before the first FROM.")
	case parts[0] != "linux":
		return "", errPlatform(platform)
	case len(parts) == 1:
		return "", nil
	}
	if arch, known := architectures[parts[1]]; known {
		return arch, nil
	}
	return api.Arch(parts[1]), nil
}

func errPlatform(platform string) error {
	return unsupported("the platform %.100q", platform).WithHint("Build for linux/amd64 or linux/arm64.")
}

// platformArguments returns the arguments that exist without an ARG, as KEY=VALUE.
func platformArguments(prefix string, arch api.Arch) []string {
	return []string{
		prefix + "PLATFORM=linux/" + string(arch),
		prefix + "OS=linux",
		prefix + "OSVERSION=",
		prefix + "ARCH=" + string(arch),
		prefix + "VARIANT=",
	}
}
