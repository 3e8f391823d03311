package dockerfile

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/linter"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"github.com/mirage/mirage/pkg/internal/textfile"
)

// File is a Dockerfile whose syntax is right. It never changes, so it can be planned many times.
type File struct {
	name   string
	escape rune
	// globals are the ARG instructions before the first FROM.
	globals  []instruction
	stages   []writtenStage
	warnings []string
}

// writtenStage is a stage before anything in it is expanded.
type writtenStage struct {
	from instruction
	// name is in lower case, or empty.
	name           string
	base, platform string
	body           []instruction
	// triggers are the arguments of its ONBUILD instructions.
	triggers []string
}

// instruction is one instruction of the file, or one that ONBUILD has left.
type instruction struct {
	node      *parser.Node
	line      int
	triggered bool
	// sources are the stages and images that it names with from.
	sources []string
	// arguments are the names that it declares with ARG.
	arguments []string
}

// Parse reads a Dockerfile. In every stage, it refuses all that is wrong or unsupported whatever
// the variables hold. The name is for messages.
func Parse(name string, content []byte) (*File, error) {
	text, err := decode(name, content)
	if err != nil {
		return nil, err
	}
	f := &File{name: name}
	if frontend, _, location, found := parser.DetectSyntax([]byte(text)); found {
		if err := checkFrontend(frontend); err != nil {
			return nil, f.errorAt(max(location[0].Start.Line, 1), err)
		}
	}
	result, err := parser.Parse(strings.NewReader(text))
	if err != nil {
		return nil, f.errorAt(lineOf(err), syntaxError(err))
	}
	f.escape = result.EscapeToken
	for _, warning := range result.Warnings {
		f.warnings = append(f.warnings, f.warningAt(warning.Location.Start.Line,
			"The instruction that ends here goes on after an empty line."))
	}
	work := &budget{}
	for count, node := range result.AST.Children {
		if count == maxInstructions {
			return nil, f.errorAt(node.StartLine, tooManyInstructions())
		}
		if err := f.add(node, work); err != nil {
			return nil, f.errorAt(node.StartLine, err)
		}
	}
	if len(f.stages) == 0 {
		return nil, invalid("%s has no FROM instruction", name).WithHint("Add one, such as `FROM debian`.")
	}
	return f, nil
}

// decode returns the text of a file with Unix line ends, so that a here-document that was saved
// on Windows is a script that runs.
func decode(name string, content []byte) (string, error) {
	if len(content) > 2*MaxSize+2 {
		return "", textfile.TooLarge(name, MaxSize)
	}
	text := string(textfile.Decode(content))
	if len(text) > MaxSize {
		return "", textfile.TooLarge(name, MaxSize)
	}
	if strings.Contains(text, "\x00") {
		return "", invalid("%s is not text: it has a NUL byte", name).WithHint(encodingHint)
	}
	if err := checkNesting(text); err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	if !strings.Contains(text, "\n") {
		return strings.ReplaceAll(text, "\r", "\n"), nil
	}
	return strings.ReplaceAll(text, "\r\n", "\n"), nil
}

const encodingHint = "Check that it is the right file, and save it as UTF-8."

func lineOf(err error) int {
	located, ok := errors.AsType[*parser.LocationError](err)
	if !ok || len(located.Locations) == 0 || len(located.Locations[0]) == 0 {
		return 1
	}
	return max(located.Locations[0][0].Start.Line, 1)
}

func tooManyInstructions() error {
	return tooLarge("there are more than %d instructions", maxInstructions).
		WithHint("Join some of them, or split the build into several images.")
}

func (f *File) add(node *parser.Node, work *budget) error {
	if err := checkEncoding(node); err != nil {
		return err
	}
	if strings.EqualFold(node.Value, "FROM") {
		return f.addStage(node)
	}
	next, command, err := f.examine(node, work)
	if err != nil {
		return err
	}
	if len(f.stages) == 0 {
		if _, isArg := command.(*instructions.ArgCommand); !isArg {
			return invalid("%s stands before the first FROM", strings.ToUpper(node.Value)).
				WithHint("Begin with FROM. Only ARG may come before it.")
		}
		f.globals = append(f.globals, next)
		return nil
	}
	stage := &f.stages[len(f.stages)-1]
	stage.body = append(stage.body, next)
	if onBuild, ok := command.(*instructions.OnbuildCommand); ok {
		stage.triggers = append(stage.triggers, onBuild.Expression)
	}
	return nil
}

// checkEncoding refuses bytes that the lexer would silently replace. A comment may have them.
func checkEncoding(node *parser.Node) error {
	valid := utf8.ValidString(node.Original)
	for _, document := range node.Heredocs {
		valid = valid && utf8.ValidString(document.Content)
	}
	if !valid {
		return invalid("the instruction is not UTF-8").WithHint(encodingHint)
	}
	return nil
}

func (f *File) addStage(node *parser.Node) error {
	if len(f.stages) == maxStages {
		return tooLarge("there are more than %d stages", maxStages).
			WithHint("Split the build into several images.")
	}
	stage, err := parseAs[*instructions.Stage](node)
	if err != nil {
		return err
	}
	if stage.Platform != "" && !strings.ContainsAny(stage.Platform, `$'"`) {
		if _, err := parsePlatform(stage.Platform); err != nil {
			return err
		}
	}
	if _, taken := f.stageNamed(stage.Name, len(f.stages)); taken {
		f.warnings = append(f.warnings, f.warningAt(node.StartLine,
			"An earlier stage is also named %q.", stage.Name))
	}
	f.stages = append(f.stages, writtenStage{
		from:     instruction{node: node, line: node.StartLine},
		name:     stage.Name,
		base:     stage.BaseName,
		platform: stage.Platform,
	})
	return nil
}

// stageNamed returns the last of the first count stages that has a name.
func (f *File) stageNamed(name string, count int) (index int, found bool) {
	if name == "" {
		return 0, false
	}
	name = strings.ToLower(name)
	for i := count - 1; i >= 0; i-- {
		if f.stages[i].name == name {
			return i, true
		}
	}
	return 0, false
}

// parseAs returns a new value for each call, because expansion changes an instruction in place.
func parseAs[T any](node *parser.Node) (T, error) {
	var none T
	// Without a linter, BuildKit crashes on a comment that configures one. This one reports nothing.
	parsed, err := instructions.ParseInstructionWithLinter(node, linter.New(&linter.Config{}))
	if err != nil {
		return none, syntaxError(err)
	}
	typed, ok := parsed.(T)
	if !ok {
		return none, invalid("%s is not allowed here", strings.ToUpper(node.Value))
	}
	return typed, nil
}

// parseTrigger reads an instruction that ONBUILD has left. It may come from a stranger's image.
func (f *File) parseTrigger(text string, work *budget) (instruction, error) {
	if err := work.spend(entryCost * len(text)); err != nil {
		return instruction{}, err
	}
	text, err := decode("the instruction", []byte(text))
	if err != nil {
		return instruction{}, err
	}
	result, err := parser.Parse(strings.NewReader(text))
	if err != nil {
		return instruction{}, syntaxError(err)
	}
	if len(result.AST.Children) != 1 {
		return instruction{}, invalid("it is not one instruction")
	}
	trigger, _, err := f.examine(result.AST.Children[0], work)
	return trigger, err
}

// text returns the instruction on one line.
func (i instruction) text() string {
	text := strings.TrimSpace(i.node.Original)
	if i.triggered {
		return "ONBUILD " + text
	}
	return text
}
