package provision

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/kdomanski/iso9660"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Seed is the content of a disk for cloud-init's NoCloud source.
type Seed struct {
	Hostname string
	// UserData comes from ParseUserData, and may be empty.
	UserData string
	// Agent is the path of the agent to install, if any. It is installed through
	// vendor data, so the user's data needs no merging and can be of any kind.
	Agent string
}

// Write stores the seed as an ISO 9660 image.
func (s Seed) Write(path string) error {
	if s.UserData == "" {
		s.UserData = cloudConfig + "\n{}\n"
	}
	metaData := fmt.Sprintf("instance-id: mirage-%s\nlocal-hostname: %q\n", vm.NewID(), s.Hostname)
	files := map[string]io.Reader{
		"meta-data": strings.NewReader(metaData),
		"user-data": strings.NewReader(s.UserData),
	}
	if s.Agent != "" {
		agent, err := os.Open(s.Agent)
		if err != nil {
			return err
		}
		defer agent.Close()
		files["mirage-guest"] = agent
		files["vendor-data"] = strings.NewReader("#cloud-boothook\n" + withInstaller(bootHookScript))
	}
	return writeISO(path, files)
}

// writeISO gives the image the label by which cloud-init finds it.
func writeISO(path string, files map[string]io.Reader) (err error) {
	image, err := iso9660.NewWriter()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, image.Cleanup()) }()
	for name, content := range files {
		if err := image.AddFile(content, name); err != nil {
			return err
		}
	}
	return hostfs.Replace(path, 0o600, func(file *os.File) error {
		return image.WriteTo(file, "cidata")
	})
}

// autoinstallKey is a pattern rather than a parser, so it also finds the key in a
// template or in a MIME archive.
var autoinstallKey = regexp.MustCompile(`(?m)^[^#\n]*\bautoinstall["']?[ \t]*:`)

// Autoinstalls reports whether user data has answers for Ubuntu's installer.
func Autoinstalls(userData string) bool { return autoinstallKey.MatchString(userData) }

// AutoinstallNotice says how to go on with such an installation. The installer skips its
// question only with autoinstall on the kernel's command line, which the ISO's own boot
// loader sets and a seed cannot.
func AutoinstallNotice(vmName string) string {
	return fmt.Sprintf("Ubuntu's installer waits for a confirmation "+
		"before it uses the autoinstall data. "+
		"When the screen asks \"Continue with autoinstall?\", "+
		"run `mirage input %[1]s type --enter yes` (vm_input with actions that type yes, then Enter). "+
		"In the desktop installer, click Install in `mirage view %[1]s` (vm_view).", vmName)
}
