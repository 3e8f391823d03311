package wire

// CallEditSeveral is a call of its own, since an older agent would pass over a new field of
// EditFile, and make only some of the edits.
const CallEditSeveral Call[EditSeveral, EditedSeveral] = "file.edit-several"

// EditSeveral makes edits in order, each in the text that those before it have left. The file
// is written once, and only if all of them apply.
type EditSeveral struct {
	Path  string
	Edits []Edit
	User  string
}

// Edit is as in EditFile.
type Edit struct {
	Old, New string
	All      bool
}

// EditedSeveral is the outcome of an EditSeveral.
type EditedSeveral struct {
	Path string
	// Edits has the outcome of each.
	Edits []EditOutcome
}

// EditOutcome is as in Edited.
type EditOutcome struct{ Replacements, Line int }
