package files

import (
	"strings"
	"testing"
)

func TestAMissShowsTheNearestMatch(t *testing.T) {
	long := strings.Repeat("a=1;", 500) + "callSomething(first,second);" + strings.Repeat("b=2;", 500)
	text := "package main\n\nfunc main() {\n\tport := 8080\n\tlog(\"it’s up\")\n\tserve(port) \n}\n" + long
	for old, want := range map[string]string{
		"    port := 8080":                `"\tport := 8080" where the old text has "    port := 8080": only white`,
		"serve(port)\n}":                  `Line 6 has "\tserve(port) " where the old text has "serve(port)": only white`,
		"port\u00a0:= 8080":               `the old text has "port\u00a0:= 8080": only white`,
		"func Main() {":                   `Line 3 has "func main() {" where the old text has "func Main() {": letter case`,
		"log(\"it's up\")":                `Line 5 has "\tlog(\"it\u2019s up\")"`,
		"main() {\n\tport := 9090\n\tlog": `begins on line 3. Line 4 has "\tport := 8080" where`,
		"\tport := 8080\n\tserve(port) ":  `where the old text has "\tserve(port) ". Those lines read "\tport := 8080\n\tlog`,
		"// x\npackage main":              `begins on line 1. The file has no line where the old text has "// x".`,
		"callSomething(first, second)":    `a=1;callSomething(first,second);b=2;`,
	} {
		got := describeNearest(text, old)
		if !strings.Contains(got, want) || len(got) > 500 {
			t.Errorf("%q:\ngot  %s\nwant %s", old, got, want)
		}
	}
	if got := describeNearest(text, "nothing like anything"); got != "" {
		t.Errorf("a far match is offered: %s", got)
	}
}

func FuzzDescribeNearest(f *testing.F) {
	f.Add("one\ntwo three\n", "x\ny\ntwo  three\n\nz")
	f.Fuzz(func(t *testing.T, text, old string) {
		if old == "" || strings.Contains(text, old) {
			return
		}
		if got := describeNearest(text, old); got != "" && !strings.Contains(got, "the old text has") {
			t.Fatalf("no difference is named: %s", got)
		}
	})
}
