package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/internal/programs"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print Mirage's version",
		Args:  takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			if a.json {
				return printJSON(struct {
					Version string `json:"version"`
					OS      string `json:"os"`
					Arch    string `json:"arch"`
				}{programs.Version(), runtime.GOOS, runtime.GOARCH})
			}
			_, err := fmt.Printf("mirage %s %s/%s\n", programs.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
