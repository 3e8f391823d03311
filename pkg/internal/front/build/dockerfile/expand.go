package dockerfile

import (
	"regexp"
	"strings"
	"sync"

	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

// expander replaces variables with BuildKit's lexer, within a budget.
type expander struct {
	escape    rune
	variables *variables
	budget    *budget
}

// word expands one argument of an instruction, and removes its quotes.
func (e expander) word(text string) (string, error) {
	result, err := e.process(shell.NewLex(e.escape), text)
	return result.Result, err
}

// fields is word for an argument that may become several.
func (e expander) fields(text string) ([]string, error) {
	result, err := e.process(shell.NewLex(e.escape), text)
	return result.Words, err
}

// document expands a here-document, in which quotes are text and the escape is always a backslash.
func (e expander) document(text string) (string, error) {
	lexer := shell.NewLex('\\')
	lexer.SkipProcessQuotes = true
	result, err := e.process(lexer, text)
	return result.Result, err
}

func (e expander) process(lexer *shell.Lex, text string) (result shell.ProcessWordResult, err error) {
	if err := e.budget.spend(len(text)); err != nil {
		return result, err
	}
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case overBudget:
			err = cause.err
		default:
			panic(cause)
		}
	}()
	metered := &meter{variables: e.variables, budget: e.budget, size: len(text), modifiers: modifiersIn(text)}
	result, err = lexer.ProcessWordWithMatches(text, metered)
	if err != nil {
		return result, syntaxError(err)
	}
	if len(result.Result) > MaxSize {
		return result, tooLarge("a value is larger than %d MiB once it is expanded", MaxSize>>20).
			WithHint("Put the text in a file, and COPY that.")
	}
	return result, nil
}

// overBudget is the panic that stops the lexer, which has no other way to be stopped.
type overBudget struct{ err error }

// meter charges for each variable before the lexer uses it. To measure the result would be too
// late: ${A//?/${A//?/$A}} alone cubes the length of A.
type meter struct {
	*variables
	budget    *budget
	modifiers map[string]modifier
	// size is at least that of all the text that the lexer has made so far.
	size int
}

// Get returns the value of a variable. The lexer asks after it has expanded a modifier's operands.
func (m *meter) Get(key string) (string, bool) {
	value, found := m.variables.Get(key)
	use := m.modifiers[key]
	work := use.operands
	if use.nestable {
		work = m.size
	}
	if use.matches {
		work *= len(value) + 1
	}
	if use.replacesAll {
		m.size += work
	}
	m.size += len(value)
	if err := m.budget.spend(work + len(value)); err != nil {
		panic(overBudget{err})
	}
	return value, found
}

// modifier is the most costly that a text does to one variable, as in ${A:-x} or ${A//x/y}.
type modifier struct {
	// operands is the length of the plain text after the operator.
	operands int
	// nestable says that the operands are not plain text, and so may be of any length.
	nestable             bool
	matches, replacesAll bool
}

// modifierPattern finds a name, and then a replacement or another operator. The operands are part
// of the match only if they are plain text.
var modifierPattern = sync.OnceValue(func() *regexp.Regexp {
	const plain = `(?:[^/}$'"\x60\\]|\\[^$'"\x60])`
	return regexp.MustCompile(`\$\{([\pL\pN_]*|[-@*#?$!])` +
		`(?:(//?)(` + plain + `*/(?:/|` + plain + `)*\})?|(:.|[-+?#%])((?:/|` + plain + `)*\})?)`)
})

func modifiersIn(text string) map[string]modifier {
	if !strings.Contains(text, "${") {
		return nil
	}
	modifiers := map[string]modifier{}
	for _, match := range modifierPattern().FindAllStringSubmatch(text, -1) {
		name, operator, operands := match[1], match[2]+match[4], match[3]+match[5]
		use := modifiers[name]
		use.operands = max(use.operands, len(operands))
		use.nestable = use.nestable || operands == ""
		use.matches = use.matches || strings.ContainsAny(operator, "/#%")
		use.replacesAll = use.replacesAll || operator == "//"
		modifiers[name] = use
	}
	return modifiers
}

// checkNesting guards BuildKit's parser, which runs the lexer over some lines by itself.
func checkNesting(text string) error {
	nestable := 0
	for _, match := range modifierPattern().FindAllStringSubmatch(text, -1) {
		if match[3]+match[5] == "" {
			nestable++
		}
	}
	if nestable > maxNestable {
		return tooLarge("it has more than %d nested expressions such as ${A:-$B}", maxNestable).
			WithHint("Move the script into a file, and COPY that.")
	}
	return nil
}
