package exec_test

import (
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func networkTools(t *testing.T, h *rig.Home) {
	said := h.Run("exec", box, "-u", "user", "--", `mkdir /tmp/site && echo -n page >/tmp/site/index.html
		httpd -f -p 80 -h /tmp/site & web=$!
		nc -l -p 81 -e sleep 600 & silent=$!
		until [ "$(netstat -ltn | grep -c ':8[01] ')" = 2 ]; do sleep 0.1; done
		for wget in 'wget -q -T60' 'wget -qT 60' 'wget -q --timeout=60 -U -Tea' 'busybox wget -q -T60 --header A:b'; do
			$wget -O- http://localhost/
		done
		echo
		wget -qT1 -O- http://localhost:81/ 2>&1; echo "status $?"
		ping -c1 localhost
		kill $web $silent`)
	rig.Contains(t, said, "pagepagepagepage\n", "download timed out\nstatus 1", "1 packets received")
}

func windowsScript(t *testing.T, h *rig.Home) {
	h.Sh(box, `printf '#!/bin/sh\r\necho hi\r\n' >/tmp/saved.sh; chmod +x /tmp/saved.sh`)
	for _, command := range [][]string{{"/tmp/saved.sh", "argument"}, {"cd /tmp && ./saved.sh"}} {
		result := h.Try(append([]string{"exec", box, "--"}, command...)...)
		rig.Equal(t, "status", result.Code, 127)
		rig.Contains(t, result.Stderr, "saved.sh: it has Windows line ends (CRLF)")
	}
}
