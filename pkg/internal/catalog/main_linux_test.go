package catalog

import (
	"testing"

	"github.com/mirage/mirage/pkg/internal/machine/machinetest"
)

func TestMain(m *testing.M) { machinetest.Main(m) }
