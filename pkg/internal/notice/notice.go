// Package notice marks those of a result's notices that are mere remarks. The others report
// a failure, a loss or something less than was asked for, and are always shown.
//
// The mark is a part of the text, so it survives being stored with a job or sent across a fleet.
package notice

import "strings"

const remarkPrefix = "Note: "

// Remark marks a notice as one that --quiet hides.
func Remark(text string) string { return remarkPrefix + text }

// IsRemark reports whether Remark made a notice.
func IsRemark(text string) bool { return strings.HasPrefix(text, remarkPrefix) }
