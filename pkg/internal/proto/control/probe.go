package control

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// ProbeArgument has a supervisor read a vm.Hardware, write a Report and exit.
const ProbeArgument = "probe"

// Report is a driver's answer to a probe.
type Report struct {
	Host  vm.Hypervisor
	Error *api.Error
}

// Probe asks how this host would run the hardware. Only the supervisor links a
// driver, so it takes a run of that program. env adds to its environment.
func Probe(
	ctx context.Context, supervisor string, env []string, hardware vm.Hardware,
) (vm.Hypervisor, error) {
	question, err := json.Marshal(hardware)
	if err != nil {
		return vm.Hypervisor{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, supervisor, ProbeArgument)
	cmd.Env = append(cmd.Environ(), env...)
	cmd.Stdin = bytes.NewReader(question)
	answer, err := cmd.Output()
	if err != nil {
		return vm.Hypervisor{}, fmt.Errorf("%s: %w", supervisor, err)
	}
	var report Report
	if err := json.Unmarshal(answer, &report); err != nil {
		return vm.Hypervisor{}, fmt.Errorf("%s: %w", supervisor, err)
	}
	if report.Error != nil {
		return vm.Hypervisor{}, report.Error
	}
	return report.Host, nil
}

// Prober is the part of a driver that answers a probe.
type Prober interface {
	Probe(ctx context.Context, hardware vm.Hardware) (vm.Hypervisor, error)
}

// AnswerProbe is the supervisor's side of Probe.
func AnswerProbe(driver Prober, question io.Reader, answer io.Writer) error {
	var hardware vm.Hardware
	if err := json.NewDecoder(question).Decode(&hardware); err != nil {
		return err
	}
	host, err := driver.Probe(context.Background(), hardware)
	report := Report{Host: host}
	if err != nil {
		report.Error = errdefs.From(err)
	}
	return json.NewEncoder(answer).Encode(report)
}
