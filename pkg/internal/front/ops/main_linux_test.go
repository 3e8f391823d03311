package ops_test

import (
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
)

func TestMain(m *testing.M) { machinetest.Main(m) }
