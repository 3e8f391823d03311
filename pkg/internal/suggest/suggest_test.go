package suggest

import "testing"

func TestASuggestionShowsWhatDiffers(t *testing.T) {
	for _, c := range []struct{ word, name, want string }{
		{"websiet", "website", "website"},
		{"my fiel.txt", "my file.txt", `"my file.txt"`},
		{"9.41 AM.png", "9.41\u202fAM.png", `"9.41\u202fAM.png" (it has U+202F, not U+0020)`},
		{"caf\u00e9", "cafe\u0301", "cafe\u0301 (it has U+0065 U+0301, not U+00E9)"},
		{"\uD55C", "\u1112\u1161\u11ab", "\u1112\u1161\u11ab (it has U+1112 U+1161 U+11AB, not U+D55C)"},
		{"ab", "a\u200b\u200b\u200bb", `"a\u200b\u200b\u200bb" (it has U+200B)`},
		{"a\u200bb", "ab", "ab (it has no U+200B)"},
		{"data", "d\u0430ta", "d\u0430ta (it has U+0430, not U+0061)"},
		{"notes", "notes ", `"notes " (it has U+0020)`},
	} {
		want := "Did you mean " + c.want + "? "
		if got := Name(c.word, []string{"other", c.name}); got != want {
			t.Errorf("%+q: got %s, want %s", c.word, got, want)
		}
	}
}
