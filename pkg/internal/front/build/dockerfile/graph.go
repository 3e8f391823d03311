package dockerfile

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// scratch is the name of the empty image.
const scratch = "scratch"

// graph says what the names in FROM and in from mean, for one choice of options. A stage can use
// only earlier stages, so the graph has no cycle.
type graph struct {
	file    *File
	options Options
	scope   *scope
	target  int
	// triggered counts the instructions that ONBUILD has added.
	triggered int
}

// reference is a stage of the file, an image, or scratch if it is zero.
type reference struct {
	isStage bool
	stage   int
	image   Image
}

func (f *File) newGraph(options Options) (*graph, error) {
	target, err := f.findTarget(options.Target)
	if err != nil {
		return nil, err
	}
	scope, err := f.newScope(options)
	if err != nil {
		return nil, err
	}
	return &graph{file: f, options: options, scope: scope, target: target}, nil
}

func (f *File) findTarget(name string) (int, error) {
	if name == "" {
		return len(f.stages) - 1, nil
	}
	if index, found := f.stageNamed(name, len(f.stages)); found {
		return index, nil
	}
	names := f.stageNames()
	missing := errdefs.New(api.CodeNotFound, "%s has no stage named %.100q", f.name, name)
	if len(names) == 0 {
		return 0, missing.WithHint("Name a stage with `FROM IMAGE AS NAME`, or leave out the target.")
	}
	return 0, missing.WithHint("%sIts stages are %.500s.",
		suggest.Name(strings.ToLower(name), names), strings.Join(names, ", "))
}

// base returns what a stage starts from.
func (g *graph) base(index int) (reference, error) {
	stage := g.file.stages[index]
	expand := g.scope.expander(g.scope.globals)
	name, err := expand.word(stage.base)
	if err != nil {
		return reference{}, err
	}
	if name == "" || strings.HasSuffix(name, ":") || strings.HasPrefix(name, ":") {
		return reference{}, invalid("FROM %.200s gives %.200q, which is no image", stage.base, name).
			WithHint("A variable in FROM needs an ARG before the first FROM, with a default or a build argument.")
	}
	if earlier, found := g.file.stageNamed(name, index); found {
		return reference{isStage: true, stage: earlier}, nil
	}
	if name == scratch {
		return reference{}, nil
	}
	if stage.platform == "" {
		return reference{image: Image{Name: name, Arch: g.options.Arch}}, nil
	}
	platform, err := expand.word(stage.platform)
	if err != nil {
		return reference{}, err
	}
	arch, err := parsePlatform(platform)
	if err != nil {
		return reference{}, err
	}
	arch = cmp.Or(arch, g.options.HostArch)
	if arch != api.AMD64 && arch != api.ARM64 {
		return reference{}, errPlatform(platform)
	}
	return reference{image: Image{Name: name, Arch: arch}}, nil
}

// source returns what a from means in a stage.
func (g *graph) source(name string, user int) (reference, error) {
	index, isStage := g.file.stageNamed(name, len(g.file.stages))
	if number, err := strconv.Atoi(name); err == nil {
		if number < 0 || number >= len(g.file.stages) {
			return reference{}, invalid("there is no stage %d", number).
				WithHint("Stages are numbered from 0. Better, name one with `FROM IMAGE AS NAME`.")
		}
		index, isStage = number, true
	}
	switch {
	case isStage && index == user:
		return reference{}, invalid("the stage %q depends on itself", name).
			WithHint("Name an earlier stage. If you mean an image, add its tag.")
	case isStage && index > user:
		return reference{}, invalid("the stage %q is used before it is defined", name).
			WithHint("Move it above this stage. Stages cannot depend on each other in a cycle.")
	case isStage:
		return reference{isStage: true, stage: index}, nil
	case name == scratch:
		return reference{}, nil
	}
	return reference{image: Image{Name: name, Arch: g.options.Arch}}, nil
}

// body returns the instructions of a stage, after those that ONBUILD has left in its base.
func (g *graph) body(index int, triggers []string) ([]instruction, error) {
	stage := g.file.stages[index]
	var body []instruction
	for _, text := range triggers {
		g.triggered++
		if g.triggered > maxInstructions {
			return nil, tooManyInstructions()
		}
		trigger, err := g.file.parseTrigger(text, g.scope.budget)
		if err != nil {
			return nil, triggerError(text, err)
		}
		trigger.line = stage.from.line
		trigger.triggered = true
		body = append(body, trigger)
	}
	return append(body, stage.body...), nil
}

func triggerError(text string, err error) error {
	return fmt.Errorf("ONBUILD %.100q of the base: %w", text, err)
}

// errorIn gives an error the place of the instruction that caused it.
func (g *graph) errorIn(cause instruction, err error) error {
	if cause.triggered {
		err = triggerError(cause.node.Original, err)
	}
	return g.file.errorAt(cause.line, err)
}

// Images returns the outside images that the target needs, each once, and resolves none of them.
// Plan asks for no other.
func (f *File) Images(options Options) (images []Image, err error) {
	err = f.EachImage(options, func(image Image) error {
		images = append(images, image)
		return nil
	})
	return images, err
}

// EachImage calls use for each of Images. An error of use gets the line that names the image.
func (f *File) EachImage(options Options, use func(Image) error) error {
	g, err := f.newGraph(options)
	if err != nil {
		return err
	}
	search := imageSearch{graph: g, visited: map[reference]bool{}, use: use}
	return search.visit(reference{isStage: true, stage: g.target})
}

// suggestStage adds to the error of an image the stages whose names it may be a typo of.
func (f *File) suggestStage(image Image, err error) error {
	matches := suggest.Matches(strings.ToLower(image.Name), f.stageNames())
	// A stage often has the name of its own base.
	if len(matches) == 0 || strings.EqualFold(matches[0], image.Name) {
		return err
	}
	failure := errdefs.From(err)
	return failure.WithHint("Did you mean the stage %s? %s", matches[0], failure.Hint)
}

func (f *File) stageNames() (names []string) {
	for _, stage := range f.stages {
		if stage.name != "" {
			names = append(names, stage.name)
		}
	}
	return names
}

type imageSearch struct {
	*graph
	visited map[reference]bool
	use     func(Image) error
}

func (s *imageSearch) visit(next reference) error {
	if s.visited[next] || next == (reference{}) {
		return nil
	}
	s.visited[next] = true
	if !next.isStage {
		if err := s.use(next.image); err != nil {
			return s.file.suggestStage(next.image, err)
		}
		return nil
	}
	if err := s.visitStage(next.stage); err != nil {
		return s.errorIn(s.file.stages[next.stage].from, err)
	}
	return nil
}

func (s *imageSearch) visitStage(index int) error {
	base, err := s.base(index)
	if err != nil {
		return err
	}
	if err := s.visit(base); err != nil {
		return err
	}
	var triggers []string
	if base.isStage {
		triggers = s.file.stages[base.stage].triggers
	}
	body, err := s.body(index, triggers)
	if err != nil {
		return err
	}
	for _, next := range body {
		for _, name := range next.sources {
			source, err := s.source(name, index)
			if err != nil {
				return s.errorIn(next, err)
			}
			if err := s.visit(source); err != nil {
				return s.errorIn(next, err)
			}
		}
	}
	return nil
}
