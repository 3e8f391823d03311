package archive

// LinkGuard judges the links that an untrusted sender adds to a folder, as Unpack does.
type LinkGuard struct{ exits *exitFinder }

// NewLinkGuard returns the guard of a folder that exists.
func NewLinkGuard(folder string) (*LinkGuard, error) {
	exits, err := newExitFinder(folder)
	return &LinkGuard{exits: exits}, err
}

// Allows reports whether a link, called name below the folder, is sure to stay in it.
func (g *LinkGuard) Allows(name, target string) bool {
	return staysInside(name, target) && !g.exits.leadsOut(name, target)
}
