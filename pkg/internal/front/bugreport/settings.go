package bugreport

import (
	"os"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/state/config"
)

// shownSettings are the settings and tables that hold only numbers and Mirage's own words.
var shownSettings = []string{
	"network", "transport", "template_cache", "build_cache", "trash_retention", "run_log_retention",
	"idle_timeout", "spares", "sizes", "audit",
}

// notedVariables change what Mirage does. The report says only which of them are set.
var notedVariables = []string{
	"MIRAGE_HOME", "MIRAGE_CACHE", "MIRAGE_LOG_DIR", "MIRAGE_ACCEL",
	config.RegistryMirrorVariable, config.InsecureRegistriesVariable, "DOCKER_CONFIG", "NOMAD_ADDR",
	"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
}

func settingLines(settings []config.Entry) (lines []string) {
	for _, setting := range settings {
		table, _, _ := strings.Cut(setting.Key, ".")
		switch {
		case setting.Value == setting.Default:
			// Only what differs is listed.
		case slices.Contains(shownSettings, table):
			lines = append(lines, setting.Key+" = "+setting.Value)
		case config.AffectsPermissions(setting.Key):
			// Even the keys in these tables are chosen by the user.
			lines = append(lines, table+" is set")
		default:
			lines = append(lines, setting.Key+" is set")
		}
	}
	for _, name := range notedVariables {
		if os.Getenv(name) != "" {
			lines = append(lines, "$"+name+" is set")
		}
	}
	return slices.Compact(lines) // a guarded table is named once
}
