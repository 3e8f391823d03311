package store

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

// fieldsOf returns the JSON path of each plain field, and whether it is left out when unset.
func fieldsOf(t reflect.Type, path string, optional bool) map[string]bool {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t == reflect.TypeFor[time.Time]() {
		return map[string]bool{path: optional}
	}
	fields := map[string]bool{}
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		inner := strings.Trim(path+"."+name, ".")
		// The status is its supervisor's own, and ends with it.
		if field.IsExported() && name != "-" && inner != "status" {
			if name == "" && !field.Anonymous {
				inner = strings.Trim(path+"."+field.Name, ".")
			}
			omitted := strings.Contains(options, "omit")
			if _, isNew := addedIn[inner]; isNew {
				fields[inner] = omitted
			}
			maps.Copy(fields, fieldsOf(field.Type, inner, omitted))
		}
	}
	return fields
}

// releasedFields has, for each release in the changelog, the fields of its records.
func releasedFields(t *testing.T, today map[string]bool) (releases [][]string) {
	changelog, err := os.ReadFile(filepath.Join(rig.Checkout(), "CHANGELOG.md"))
	rig.Must(t, err)
	for n := range strings.Count(string(changelog), "\n## Release ") {
		list, err := os.ReadFile(fmt.Sprintf("testdata/release-%d.fields", n+1))
		if err != nil {
			t.Fatalf("%v: a new release gets this list:\n%s", err, strings.Join(slices.Sorted(maps.Keys(today)), "\n"))
		}
		releases = append(releases, strings.Fields(string(list)))
	}
	return releases
}

// faults says what each field lacks to be safe from older programs.
func faults(fields map[string]bool, releases [][]string) (found []string) {
	for path, optional := range fields {
		want := slices.IndexFunc(releases, func(list []string) bool { return slices.Contains(list, path) })
		if want < 0 {
			want = len(releases)
		}
		got := 0
		for listed, revision := range addedIn {
			if strings.HasPrefix(path+".", listed+".") {
				got = max(got, revision)
			}
		}
		_, isListed := addedIn[path]
		switch {
		case got != want:
			found = append(found, fmt.Sprintf("add %q: %d to addedIn, in revision.go", path, want))
		case want > RecordRevision:
			found = append(found, fmt.Sprintf("raise RecordRevision to %d for %s", want, path))
		case isListed && !optional:
			found = append(found, "give "+path+" omitempty or omitzero, or older programs refuse every record")
		}
	}
	for _, path := range slices.Concat(append(releases, slices.Collect(maps.Keys(addedIn)))...) {
		if _, exists := fields[path]; !exists {
			found = append(found, path+" is no longer a field")
		}
	}
	return found
}

func TestEveryFieldOfARecordHasItsRevision(t *testing.T) {
	fields := fieldsOf(reflect.TypeFor[Record](), "", false)
	releases := releasedFields(t, fields)
	for _, fault := range faults(fields, releases) {
		t.Error(fault)
	}

	fields["config.novelty"] = true
	delete(fields, "owner")
	rig.Contains(t, strings.Join(faults(fields, releases), "\n"), `add "config.novelty"`, "owner is no longer")
}
