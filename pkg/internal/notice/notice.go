// Package notice tells the remarks among a result's notices from the others, which
// report a failure, a loss or something less than was asked for.
//
// The mark is a part of the text, so it survives a job's record and a fleet's relay.
// A notice without it is always shown.
package notice

import "strings"

const remarkPrefix = "Note: "

// Remark marks a notice as one that --quiet hides.
func Remark(text string) string { return remarkPrefix + text }

// IsRemark reports whether Remark made a notice.
func IsRemark(text string) bool { return strings.HasPrefix(text, remarkPrefix) }
