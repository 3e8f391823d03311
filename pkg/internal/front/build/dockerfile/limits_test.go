package dockerfile_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
)

// Without its limit, most of these would take all of the host's memory or run for hours.
func TestLimits(t *testing.T) {
	repeat := strings.Repeat
	large := "FROM x\nENV A=aa\n" + repeat("ENV A=$A$A\n", 15)
	const work = "take more than 128 MiB"
	for name, c := range map[string]struct{ text, want string }{
		"size":         {repeat("#\n", dockerfile.MaxSize), "larger than 1 MiB"},
		"instructions": {"FROM x\n" + repeat("USER a\n", 10_000), ":10001: there are more than 10000 instructions"},
		"stages":       {repeat("FROM x\n", 1001), ":1001: there are more than 1000 stages"},
		"command":      {"FROM x\nRUN <<E\n" + repeat("true\n", 30_000) + "E\n", "longer than 128 KiB"},
		"doubling":     {large + repeat("ENV A=$A$A\n", 50), `:18: the variable "A" is longer than 128 KiB`},
		"global":       {"ARG A=a\n" + repeat("ARG A=$A$A\n", 60) + "FROM x", "longer than 128 KiB"},
		"value":        {large + "LABEL a=" + repeat("$A", 17), "larger than 1 MiB once it is expanded"},
		"many uses":    {large + "LABEL a=\"" + repeat("$A", 30_000) + `"`, work},
		"square":       {large + "LABEL a=${A//?/$A}", work},
		"long operand": {large + "LABEL a=${A//?/" + repeat("b", 60_000) + "}", work},
		"brace":        {large + "LABEL a=${A//}/$A}", work},
		"pattern":      {large + "LABEL a=${A#$A}", work},
		"nested":       {"FROM x\nENV A=0123456789\nUSER " + repeat("${A//?/", 30) + "a" + repeat("}", 30), work},
		"deep":         {"FROM x\nRUN <<E " + repeat(repeat("${A:-", 10_000)+"\\\n", 15), "nested expressions"},
		"ports":        {"FROM x\nEXPOSE 1-65535\n" + repeat("USER a\n", 9000), work},
		"triggers":     {triggeredOften(), "more than 10000 instructions"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := tryPlan(c.text, withArgs())
			refused(t, err, api.CodeLimitExceeded, c.want)
		})
	}
}

func triggeredOften() string {
	text := "FROM x AS parent\n" + strings.Repeat("ONBUILD USER a\n", 1000)
	for i := range 11 {
		text += fmt.Sprintf("FROM parent\nCOPY --from=%d a a\n", i)
	}
	return text
}

func TestLargeFilesWithinTheLimits(t *testing.T) {
	text := []string{"FROM x", "ENV V=1.2.3 SEP=_", "EXPOSE 10000-20000/udp"}
	for i := range 200 {
		text = append(text, fmt.Sprintf("ENV V%d=${V//./$SEP} PATH=/opt/%d${PATH:+:$PATH}", i, i))
	}
	text = append(text, "COPY <<E /e\n"+strings.Repeat("${V//./-} ${V%.*} ${NONE:-a/b}\n", 10_000)+"E")
	step := lastStep(planOf(t, text...))
	equal(t, step.Copy.Documents[0].Content == strings.Repeat("1-2-3 1.2 a/b\n", 10_000), true)
	equal(t, step.Config.Process.Env[3], "V0=1_2_3")
}
