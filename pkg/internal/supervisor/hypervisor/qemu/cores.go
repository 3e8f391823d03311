package qemu

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"math/big"
	"os"
	"slices"
	"strconv"
	"strings"
)

// core is one entry of /proc/cpuinfo.
type core struct {
	number int
	// model has the lines that tell one processor from another.
	model string
	// revision tells apart Arm cores of one model. It is empty on x86.
	revision string
}

// parseCores reads /proc/cpuinfo. On x86 it stops after the first core, since KVM hides
// the differences there and the kernel is slow to list all.
func parseCores(cpuinfo io.Reader) []core {
	var (
		cores   []core
		current core
		model   []string
	)
	finish := func() {
		if len(model) > 0 {
			current.model = strings.Join(model, "\n")
			cores = append(cores, current)
		}
		current = core{}
		model = nil
	}
	lines := bufio.NewScanner(cpuinfo)
	for lines.Scan() {
		key, value, _ := strings.Cut(lines.Text(), ":")
		switch strings.TrimSpace(key) {
		case "processor":
			number, _ := strconv.ParseUint(strings.TrimSpace(value), 10, 16)
			current.number = int(number)
		case "model name", "flags", "CPU implementer", "CPU part", "Features":
			model = append(model, value)
		case "CPU variant", "CPU revision":
			current.revision += value
		case "": // an empty line ends a core
			isArm := current.revision != ""
			finish()
			if !isArm {
				return cores
			}
		}
	}
	finish()
	return cores
}

func (h hostFiles) cores() []core {
	file, err := os.Open(h.path("/proc/cpuinfo"))
	if err != nil {
		return nil
	}
	defer file.Close()
	return parseCores(file)
}

// processor describes the host's first core.
func (h hostFiles) processor() string {
	cores := h.cores()
	if len(cores) == 0 {
		return ""
	}
	return cores[0].model
}

// coreKind is a set of the host's cores that a guest cannot tell apart.
//
// On arm64, KVM gives a guest the registers of the core that QEMU happens to run on,
// and refuses them on a core of another kind. So QEMU has to stay on one kind.
type coreKind struct {
	// processor describes the cores. It is empty for an emulated guest, which does not see them.
	processor string
	// pinned lists the cores. It is empty if QEMU may run on any.
	pinned []int
}

// coreKinds returns the kinds of core that this process may use, and at least one.
// The first is the one whose cores can together do the most work.
func (h hostFiles) coreKinds() []coreKind {
	type group struct {
		coreKind
		revision string
		capacity int
	}
	var groups []group
	cores := h.cores()
	if len(cores) > 1 {
		cores = h.allowed(cores)
	}
	for _, c := range cores {
		i := slices.IndexFunc(groups, func(g group) bool {
			return g.processor == c.model && g.revision == c.revision
		})
		if i < 0 {
			i = len(groups)
			groups = append(groups, group{coreKind: coreKind{processor: c.model}, revision: c.revision})
		}
		groups[i].pinned = append(groups[i].pinned, c.number)
		groups[i].capacity += h.capacity(c)
	}
	switch len(groups) {
	case 0:
		return []coreKind{{processor: h.processor()}}
	case 1:
		return []coreKind{{processor: groups[0].processor}}
	}
	slices.SortStableFunc(groups, func(a, b group) int { return cmp.Compare(b.capacity, a.capacity) })
	var kinds []coreKind
	for _, g := range groups {
		kinds = append(kinds, g.coreKind)
	}
	return kinds
}

// allowed leaves out the cores that taskset or a cgroup keeps this process from.
func (h hostFiles) allowed(cores []core) []core {
	for line := range strings.Lines(h.read("/proc/self/status")) {
		digits, found := strings.CutPrefix(line, "Cpus_allowed:")
		if !found {
			continue
		}
		mask, ok := new(big.Int).SetString(strings.ReplaceAll(strings.TrimSpace(digits), ",", ""), 16)
		if ok {
			return slices.DeleteFunc(cores, func(c core) bool { return mask.Bit(c.number) == 0 })
		}
	}
	return cores
}

// capacity is the kernel's measure of a core's speed. Without one, all cores count the same.
func (h hostFiles) capacity(c core) int {
	path := fmt.Sprintf("/sys/devices/system/cpu/cpu%d/cpu_capacity", c.number)
	capacity, err := strconv.Atoi(h.read(path))
	if err != nil {
		return 1
	}
	return capacity
}
