package op

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Contents says what each text among an operation's arguments is, as the struct tag `holds`
// declares it. Its keys are paths such as stdin or actions.text.
type Contents map[string]Argument

// Argument describes one such text.
type Argument struct {
	// Holds is empty if the field has no such tag.
	Holds api.Content
	// Keyword is a value of a host path that names no file.
	Keyword string
}

// ContentsOf reads the tags of a struct of arguments.
func ContentsOf[Args any]() Contents {
	contents := Contents{}
	contents.addFields("", reflect.TypeFor[Args]())
	return contents
}

func (c Contents) addFields(path string, object reflect.Type) {
	for _, field := range reflect.VisibleFields(object) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" || name == "-" {
			continue
		}
		element := field.Type
		for element.Kind() == reflect.Pointer || element.Kind() == reflect.Slice {
			element = element.Elem()
		}
		if element.Kind() == reflect.Struct {
			c.addFields(MemberPath(path, name), element)
		}
		if element.Kind() == reflect.String {
			c[MemberPath(path, name)] = argumentOf(field)
		}
	}
}

// argumentOf needs no tag `holds` for a name or one of a fixed set of words, which is plain text.
func argumentOf(field reflect.StructField) Argument {
	if field.Tag.Get("enum") != "" || field.Tag.Get("pattern") == "name" {
		return Argument{Holds: api.HoldsText}
	}
	return Argument{Holds: api.Content(field.Tag.Get("holds")), Keyword: field.Tag.Get("keyword")}
}

// NamesHostPath reports whether arguments name a file of the host that runs the call.
func (c Contents) NamesHostPath(args json.RawMessage) bool {
	var members Members
	_ = json.Unmarshal(args, &members) // Decode says what is wrong with them
	for name, value := range members {
		argument := c[name]
		if argument.Holds == api.HoldsVolume && mountsHostPath(value) {
			return true
		}
		if argument.Holds != api.HoldsHostPath || isAbsent(value) || isEmptyList(value) {
			continue
		}
		var path string
		isList := json.Unmarshal(value, &path) != nil
		if isList || path != "" && path != argument.Keyword {
			return true
		}
	}
	return false
}

// mountsHostPath reports whether a list of volumes has a host path in place of a name.
func mountsHostPath(list json.RawMessage) bool {
	var volumes []string
	if json.Unmarshal(list, &volumes) != nil {
		// Decode may still make a list of it, which could have anything.
		return true
	}
	return slices.ContainsFunc(volumes, func(text string) bool {
		spec, _ := vm.ParseVolume(text) // The call fails on one that is not valid.
		return spec.Host != ""
	})
}
