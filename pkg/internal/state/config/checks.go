package config

import (
	"fmt"
	"path"
	"path/filepath"
	"strings"
)

func anyWord(string) error { return nil }

func checkRule(rule string) error {
	operation, name, scoped := strings.Cut(rule, ":")
	isForbidden := func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(",;:|{}", r)
	}
	// A rule that can match nothing would leave open what it was meant to deny.
	if operation == "" || (scoped && name == "") || strings.ContainsFunc(operation+name, isForbidden) {
		return fmt.Errorf("%q is not one rule, such as vm_exec, file_*, @read or vm_delete:test-*", rule)
	}
	return checkGlob(rule)
}

func checkGlob(glob string) error {
	if _, err := path.Match(glob, ""); err != nil {
		return fmt.Errorf("%q is not a valid pattern", glob)
	}
	return nil
}

func checkFolder(folder string) error {
	first, _, _ := strings.Cut(folder, "/")
	if !filepath.IsAbs(folder) && first != "~" && first != StartFolder {
		return fmt.Errorf("the folder %q must start with /, ~ or a dot", folder)
	}
	return nil
}

func checkWorkspaceFolder(folder string) error {
	if folder == GivenFolder {
		return nil
	}
	if err := checkFolder(folder); err != nil {
		return fmt.Errorf("%w, or be %s", err, GivenFolder)
	}
	return nil
}
