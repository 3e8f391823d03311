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

	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

// plainField is a field of a record that has no fields under it, or that has a since tag.
type plainField struct {
	// optional says that it is left out of the JSON when it is unset.
	optional bool
	tagged   bool
}

// fieldsOf returns those fields of a type by their JSON paths.
func fieldsOf(t reflect.Type, path string, self plainField) map[string]plainField {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t == reflect.TypeFor[time.Time]() {
		return map[string]plainField{path: self}
	}
	fields := map[string]plainField{}
	if self.tagged {
		fields[path] = self
	}
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && !field.Anonymous {
			name = field.Name
		}
		inner := strings.Trim(path+"."+name, ".")
		// The status is its supervisor's own, and ends with it.
		if !field.IsExported() || name == "-" || inner == "status" {
			continue
		}
		child := plainField{optional: strings.Contains(options, "omit"), tagged: field.Tag.Get("since") != ""}
		maps.Copy(fields, fieldsOf(field.Type, inner, child))
	}
	return fields
}

// releasedFields has, for each release in the changelog, the fields of its records.
func releasedFields(t *testing.T, today map[string]plainField) (releases [][]string) {
	changelog, err := os.ReadFile(filepath.Join(rig.Checkout(), "CHANGELOG.md"))
	rig.Must(t, err)
	for n := range strings.Count(string(changelog), "\n## Release ") {
		list, err := os.ReadFile(fmt.Sprintf("testdata/release-%d.fields", n+1))
		if err != nil {
			paths := slices.Sorted(maps.Keys(today))
			t.Fatalf("%v: a new release gets this list:\n%s", err, strings.Join(paths, "\n"))
		}
		releases = append(releases, strings.Fields(string(list)))
	}
	return releases
}

// faults says what each field of a record's type lacks to be safe from older programs.
func faults(record reflect.Type, releases [][]string) (found []string) {
	fields := fieldsOf(record, "", plainField{})
	added := findAddedFields(record)
	for path, field := range fields {
		want := slices.IndexFunc(releases, func(list []string) bool { return slices.Contains(list, path) })
		if want < 0 {
			want = len(releases)
		}
		got := 0
		for _, tagged := range added {
			if strings.HasPrefix(path+".", tagged.path+".") {
				got = max(got, tagged.revision)
			}
		}
		switch {
		case got != want:
			found = append(found, fmt.Sprintf(`give the field %s the tag since:"%d"`, path, want))
		case field.tagged && !field.optional:
			found = append(found, "give "+path+" omitempty or omitzero, or older programs refuse every record")
		}
	}
	for _, path := range slices.Concat(releases...) {
		// Only helpers had this field, and their records end with the call that made them.
		const onlyInHelpers = "attached"
		if _, exists := fields[path]; !exists && path != onlyInHelpers {
			found = append(found, path+" is no longer a field")
		}
	}
	return found
}

func TestEveryFieldOfARecordHasItsRevision(t *testing.T) {
	record := reflect.TypeFor[Record]()
	for _, fault := range faults(record, releasedFields(t, fieldsOf(record, "", plainField{}))) {
		t.Error(fault)
	}
}

func TestAFieldThatOlderProgramsWouldEraseIsFound(t *testing.T) {
	type record struct {
		Old      int `json:"old"`
		Tagged   int `json:"tagged,omitempty" since:"1"`
		Untagged int `json:"untagged,omitempty"`
		Mistyped int `json:"mistyped,omitempty" since:"one"`
		Always   int `json:"always" since:"1"`
	}
	found := faults(reflect.TypeFor[record](), [][]string{{"old", "gone"}})
	rig.Equal(t, "faults", len(found), 4)
	rig.Contains(t, strings.Join(found, "\n"),
		`untagged the tag since:"1"`, `mistyped the tag since:"1"`, "give always omitempty", "gone is no longer")
}

func TestAFieldIsInUseOnlyIfTheRecordsJSONHasIt(t *testing.T) {
	withJobs := func(jobs []vm.Job) Record { return Record{Bundle: vm.Bundle{Memory: &vm.Memory{Jobs: jobs}}} }
	rig.Equal(t, "no memory", Record{}.neededFormat(), format)
	rig.Equal(t, "an empty list", withJobs([]vm.Job{}).neededFormat(), format)
	rig.Equal(t, "a list of one empty item", withJobs([]vm.Job{{}}).neededFormat(), format+1)
}

func BenchmarkFindAddedFields(b *testing.B) {
	for b.Loop() {
		findAddedFields(reflect.TypeFor[Record]())
	}
}
