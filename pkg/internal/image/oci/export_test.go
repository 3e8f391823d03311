package oci

// SetLayerSize lets a test get several layers from a small file system.
func (p *Packer) SetLayerSize(size int64) { p.layerSize = size }
