// Package screen tests screenshots, input and the viewer on real guests: a
// shell on the console, an X session, and Debian's installer.
package screen
