package rest

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// parseQuery returns a query as JSON members, with the types that a schema gives them.
func parseQuery(query string, parameters *jsonschema.Schema) (op.Members, error) {
	values, err := url.ParseQuery(query)
	if err != nil {
		return nil, errdefs.New(api.CodeInvalidArgument, "the query is malformed: %w", err).
			WithHint("Percent-encode each value.")
	}
	members := op.Members{}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		schema, texts := parameters.Properties[name], values[name]
		switch {
		case schema == nil:
			return nil, errdefs.New(api.CodeInvalidArgument, "unknown parameter %.80q", name).
				WithHint("The parameters are: %s.", strings.Join(parameters.PropertyOrder, ", "))
		case !utf8.ValidString(strings.Join(texts, " ")):
			return nil, errdefs.New(api.CodeInvalidArgument, "%s is not UTF-8", name).
				WithHint("Rename the file, or transfer its folder as a tar.")
		case schema.Type == "array":
			members[name] = op.Encode(texts)
		case len(texts) > 1:
			return nil, errdefs.New(api.CodeInvalidArgument, "%s is given more than once", name).
				WithHint("Give it once.")
		case schema.Type == "integer":
			number, err := strconv.ParseInt(texts[0], 10, 64)
			if err != nil {
				return nil, errdefs.New(api.CodeInvalidArgument, "%s must be a whole number", name)
			}
			members[name] = op.Encode(number)
		case schema.Type == "boolean":
			isOn, err := strconv.ParseBool(cmp.Or(texts[0], "true"))
			if err != nil {
				return nil, errdefs.New(api.CodeInvalidArgument, "%s must be true or false", name)
			}
			members[name] = op.Encode(isOn)
		default:
			members[name] = op.Encode(texts[0])
		}
	}
	return members, nil
}
