// Package machinetest gives a test a home whose VMs run on the fake driver, behind the
// real supervisor. Such a VM starts in milliseconds, so front logic needs no hypervisor.
//
//	func TestMain(m *testing.M) { machinetest.Main(m) }
//
//	func TestGreeting(t *testing.T) {
//		svc := machinetest.New(t)
//		v := machinetest.Running(t, svc, "box")
//		rig.Equal(t, "output", machinetest.Sh(t, svc, v, "echo hi"), "hi")
//	}
package machinetest
