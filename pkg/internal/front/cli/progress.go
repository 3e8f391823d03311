package cli

import (
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"

	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// progressBar keeps one line of stderr up to date on a terminal, and elsewhere
// names each step once.
type progressBar struct {
	mu    sync.Mutex
	named map[string]bool
	drawn bool
	// warned is the warning that was last shown.
	warned string
}

// warn shows a warning once, on a line that stays. The caller holds mu.
func (p *progressBar) warn(warning string) {
	if warning == "" || warning == p.warned {
		return
	}
	p.warned = warning
	if p.drawn {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
	fmt.Fprintln(os.Stderr, "mirage:", escape.Line(hint.Person()(warning)))
}

func (a *app) showProgress(event progress.Event) {
	if a.quiet {
		return
	}
	if event.Finished {
		a.progress.finish(event)
		return
	}
	a.guest.endLine()
	a.progress.show(event)
}

// finish ends a step, whose last event may bring its only warning.
func (p *progressBar) finish(event progress.Event) {
	p.clear()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warn(event.Warning)
}

func (p *progressBar) show(event progress.Event) {
	step := escape.Line(event.Step)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warn(event.Warning)
	if columns, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil {
		line := []rune(step + "  " + gauge(event))
		width := min(len(line), max(columns-1, 40))
		fmt.Fprintf(os.Stderr, "\r%s\x1b[K", string(line[:width]))
		p.drawn = true
		return
	}
	if p.named[step] {
		return
	}
	if p.named == nil {
		p.named = map[string]bool{}
	}
	p.named[step] = true
	fmt.Fprintln(os.Stderr, "mirage:", step)
}

func gauge(event progress.Event) string {
	const width = 20
	switch {
	case event.Total > 0:
		filled := int(min(max(event.Done, 0), event.Total) * width / event.Total)
		bar := strings.Repeat("█", filled) + strings.Repeat("░", width-filled)
		return bar + " " + vm.FormatBytes(event.Done) + " of " + vm.FormatBytes(event.Total)
	case event.Done > 0:
		return vm.FormatBytes(event.Done)
	}
	return "…"
}

func (p *progressBar) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drawn {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
		p.drawn = false
	}
}
