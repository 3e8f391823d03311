//go:build !linux

package archive

func (c *content) bypassCache() {}
func (c *content) useCache()    {}
