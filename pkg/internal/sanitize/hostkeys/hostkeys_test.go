package hostkeys

import (
	"path"
	"slices"
	"testing"
)

const config = "#HostKey /commented\r\n  hostkey\t/etc/keys/a # ours\r\nHostKey=\"/etc/keys/b c\"\n" +
	"HostKeyAlgorithms ssh-rsa\nHostKey relative\nHostKey /agent.pub\nHostKey"

func TestConfiguredReadsWhatSSHDReads(t *testing.T) {
	if got := Configured(config); !slices.Equal(got, []string{"/etc/keys/a", "/etc/keys/b c"}) {
		t.Errorf("got %q", got)
	}
}

func FuzzLists(f *testing.F) {
	f.Add(config)
	f.Add(Missing{Path: "/etc/ssh/a \"key\"", GID: 994, Mode: 0o640}.String())
	f.Fuzz(func(t *testing.T, text string) {
		for _, key := range ParseMissing(text) {
			if again := ParseMissing(key.String()); !slices.Equal(again, []Missing{key}) {
				t.Errorf("%+v came back as %+v", key, again)
			}
		}
		for _, found := range Configured(text) {
			if !path.IsAbs(found) {
				t.Errorf("got the path %q", found)
			}
		}
	})
}
