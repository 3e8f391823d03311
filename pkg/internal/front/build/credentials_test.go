package build

import (
	"cmp"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/tests/rig"
)

func TestTheTextOfAStepHasNoCredentials(t *testing.T) {
	for _, test := range []struct{ written, shown string }{
		{"ADD https://me:canary@a.test/f /f", "ADD https://me:[redacted]@a.test/f /f"},
		{"ADD https://a.test/f?sv=1&sig=canary /f", "ADD https://a.test/f?[redacted] /f"},
		{`ADD ["https://a.test/f?sig=canary", "a?", "/d/"]`, `ADD ["https://a.test/f?[redacted]", "a?", "/d/"]`},
		{"RUN curl -u me:canary a.test", "RUN curl -u me:[redacted] a.test"},
		{"ARG NPM_TOKEN=canary", "ARG NPM_TOKEN=[redacted]"},
		{written: "ARG NPM_TOKEN"},
		{written: "RUN --mount=type=secret,id=token,env=NPM_TOKEN npm ci"},
		{written: "COPY --chown=app:app secrets/ token?.txt /etc/"},
		{written: `CMD ["server", "--port", "80"]`},
	} {
		file, err := dockerfile.Parse("Dockerfile", []byte("FROM scratch\n"+test.written))
		rig.Must(t, err)
		plan, err := file.Plan(t.Context(), dockerfile.Options{HostArch: api.AMD64}, nil)
		rig.Must(t, err)
		hideCredentials(plan)
		rig.Equal(t, "the text", plan.Stages[0].Steps[1].Text, cmp.Or(test.shown, test.written))
	}
}
