//go:build linux

package framework

// These failures share their codes with others, and differ only in their text.

// checkHardware fails on a Mac that cannot virtualize, such as one that is a VM itself.
func checkHardware() error {
	if Current().Settings().NoVirtualization {
		return Fail(2, "Invalid virtual machine configuration. Virtualization is not available on this hardware.")
	}
	return nil
}

// CatalogServiceFailure is what fetching the catalog gives under Settings.NoInstallService.
func CatalogServiceFailure() error {
	return Fail(10001, "The restore image catalog failed to load. Installation service returned an unexpected error.")
}

// ImageServiceFailure is what loading any image gives under Settings.NoInstallService.
func ImageServiceFailure() error {
	return Fail(10004, "The restore image failed to load. Unable to connect to installation service.")
}
