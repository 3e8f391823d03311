package safety_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// No VM here is ever started, so none has a network whatever its mode.

type network struct {
	Net   string
	Allow []string
}

func networkOf(h *rig.Home, name string) string {
	return fmt.Sprint(rig.JSON[network](h, "info", name))
}

func TestAnAgentAsksBeforeItReachesFurther(t *testing.T) {
	h := rig.New(t)
	h.Run("config", "unset", "network")
	a := newAgent(t, h, t.TempDir())

	for arguments, sentence := range map[string]string{
		`"net":"open"`:                           "reach every port of this computer",
		`"net":"bridged:br0"`:                    "directly on your network at br0",
		`"allow":["10.1.0.0/16"]`:                "reach 10.1.0.0/16, on this computer or your private network",
		`"allow":["169.254.169.254"]`:            "169.254.169.254",
		`"allow":["::ffff:192.168.1.1"]`:         "192.168.1.1",
		`"allow":["64:ff9b::a00:1"]`:             "64:ff9b::a00:1",
		`"allow":["HOST.mirage.internal.:5432"]`: "host.mirage.internal:5432",
		`"vnc":true`:                             "VNC",
		`"microphone":true`:                      "microphone",
		`"clipboard":true`:                       "clipboard",
		`"mounts":[".:/w"],"writable":[".git"]`:  "change .git in",
	} {
		a.isRefused(sentence, "vm_create", `{"name":"wide",`+arguments+`}`)
		a.isRefused(sentence, "vm_run", `{"command":"true",`+arguments+`}`)
	}
	a.does("vm_create", `{"name":"own","net":"none"}`)
	a.does("vm_configure", `{"name":"own","net":"public","allow":["example.org","203.0.113.7","0.0.0.0/0:22"]}`)
	a.does("vm_forward", `{"name":"own","guest_port":80}`)
	a.isRefused("Let other machines connect to port 81", "vm_forward",
		`{"name":"own","guest_port":81,"bind":"0.0.0.0"}`)

	a.isRefused(`setting network from "public" to "open"`, "config_set", `{"key":"network","value":"open"}`)
	a.isRefused("setting mirror", "config_set", `{"key":"mirror","value":"http://example.org"}`)
	for _, key := range []string{"sizes.linux.memory", "spares.memory", "template_cache"} {
		a.does("config_set", `{"key":%q,"value":"1G"}`, key)
	}
	rig.Contains(t, a.Try("config_set", `{"key":"credential_files","value":"x"}`).Text(), "denied: ")

	// What a person gave, or set as the default, needs no approval.
	h.Run("create", "wide", "--net", "open", "--allow", "10.0.0.1")
	a.does("vm_clone", `{"source":"wide","name":"wide-too"}`)
	h.Run("config", "set", "network", "open")
	a.does("vm_create", `{"name":"by-default","net":"open"}`)
	h.Run("config", "unset", "network")
	newAgent(t, h, t.TempDir(), "--profile", "full").does("vm_create", `{"name":"trusted","net":"open"}`)
}

func TestAPersonsNetworkHoldsForEveryCopy(t *testing.T) {
	h := rig.New(t)
	h.Run("config", "unset", "network")
	h.Run("create", "vault")
	h.Run("snapshot", "vault", "online")
	h.Run("set", "vault", "--net", "allowlist", "--allow", "example.org")
	a := newAgent(t, h, t.TempDir())
	const internet, confined = "reach the whole internet", "{allowlist [example.org]}"

	a.isRefused(internet, "vm_configure", `{"name":"vault","net":"public"}`)
	a.isRefused("reach example.com", "vm_configure", `{"name":"vault","allow":["example.org","example.com"]}`)
	a.isRefused(internet, "vm_clone", `{"source":"vault","name":"copy","net":"public"}`)
	a.isRefused("Export", "vm_export", `{"name":"vault","path":"vault.mirage"}`)
	a.does("image_commit", `{"name":"vault","image":"picture"}`)
	for i, source := range []string{"vault", "vault@online", "picture", "copy-0"} {
		name := fmt.Sprint("copy-", i)
		a.does("vm_clone", `{"source":%q,"name":%q}`, source, name)
		rig.Equal(t, source, networkOf(h, name), confined)
		a.isRefused(internet, "vm_configure", `{"name":"`+name+`","net":"public"}`)
	}
	a.does("vm_configure", `{"name":"copy-0","net":"none"}`)
	a.isApproved(internet, "vm_configure", `{"name":"vault","net":"public"}`)

	// What the agent narrowed itself, it may widen again.
	a.does("vm_configure", `{"name":"vault","net":"none"}`)
	a.does("vm_configure", `{"name":"vault","net":"public"}`)
}

func TestASecretIsApprovedOnceForEachCallerAndValue(t *testing.T) {
	h := rig.New(t)
	set := func(value string) {
		stored := h.Pipe(strings.NewReader(value), "secret", "set", "TOKEN", "--host", "api.example.com")
		rig.Equal(t, "secret set", stored.Code, 0)
	}
	set("first value")
	a, other := newAgent(t, h, t.TempDir()), newAgent(t, h, t.TempDir())
	const sentence = "give its VMs the secret TOKEN, for use at api.example.com, from now until you change that secret"

	h.Run("approve", a.asks(sentence, "vm_create", `{"name":"two","secrets":["TOKEN"]}`))
	a.does("vm_create", `{"name":"one","secrets":["TOKEN"]}`)
	other.isRefused(sentence, "vm_create", `{"name":"two","secrets":["TOKEN"]}`)
	set("second value")
	a.isRefused(sentence, "vm_create", `{"name":"two","secrets":["TOKEN"]}`)
	a.isRefused(sentence, "vm_clone", `{"source":"one","name":"two"}`)

	h.Run("create", "given", "--secret", "TOKEN")
	other.does("vm_clone", `{"source":"given","name":"given-too"}`)
}

func TestAnAgentAsksBeforeALossIsFinal(t *testing.T) {
	h := rig.New(t)
	for _, name := range []string{"kept", "deleted"} {
		h.Run("create", name)
		h.Run("snapshot", name, "s")
	}
	h.Run("rm", "deleted")
	h.Run("image", "commit", "kept", "picture")
	a := newAgent(t, h, t.TempDir())
	a.does("vm_create", `{"name":"own"}`)

	a.isRefused("Delete the VM kept for good", "vm_delete", `{"name":"kept","confirm":true,"purge":true}`)
	a.isRefused("the snapshot kept@s", "snapshot_delete", `{"name":"kept","snapshot":"s","purge":true}`)
	a.isRefused("the present state of the VM kept", "vm_revert", `{"name":"kept","purge":true}`)
	a.isRefused("the VM deleted", "vm_purge", `{"confirm":true}`)
	a.isRefused("the VM deleted", "vm_purge", `{"name":"deleted","confirm":true}`)
	a.isRefused("deleted for good", "config_set", `{"key":"trash_retention","value":"1s"}`)
	a.isRefused("the image picture", "image_delete", `{"image":"PICTURE","confirm":true,"force":true}`)
	a.isRefused("the image picture", "image_commit", `{"name":"own","image":"Picture","replace":true}`)

	a.isRefused("may hold deleted keys", "vm_export", `{"name":"kept","path":"kept.mirage","with_free_space":true}`)

	a.does("config_set", `{"key":"trash_retention","value":"30d"}`)
	a.does("vm_purge", `{"dry_run":true}`)
	id := rig.Decode[struct {
		TrashID string `json:"trash_id"`
	}](t, []byte(a.does("snapshot_delete", `{"name":"kept","snapshot":"s"}`))).TrashID
	a.isRefused("the snapshot kept@s", "vm_purge", `{"name":"`+id+`","confirm":true}`)
	a.does("image_commit", `{"name":"own","image":"mine"}`)
	a.does("image_commit", `{"name":"own","image":"mine","replace":true}`)
	a.does("image_delete", `{"image":"mine","confirm":true}`)
	a.does("vm_delete", `{"name":"own","confirm":true,"purge":true}`)

	h.Run("config", "set", "trash_retention", "0")
	a.isRefused("when its time is up", "vm_configure", `{"name":"kept","ttl_s":1}`)
	a.isApproved("Delete the VM kept for good", "vm_delete", `{"name":"kept","confirm":true}`)
}

func TestNamingAPublicHostNarrowsANewVM(t *testing.T) {
	h := rig.New(t)
	h.Run("create", "offline", "--allow", "example.org")
	rig.Equal(t, "under a default of none", networkOf(h, "offline"), "{none [example.org]}")
	h.Run("config", "unset", "network")
	for i, c := range []struct{ flags, want string }{
		{"--allow example.org", "allowlist"},
		{"--allow 203.0.113.7:443", "allowlist"},
		{"--allow example.org --net public", "public"},
		{"--allow host.mirage.internal:80 --allow 10.0.0.0/8", "public"},
	} {
		name := fmt.Sprint("v", i)
		h.Run(append([]string{"create", name}, strings.Fields(c.flags)...)...)
		rig.Equal(t, c.flags, rig.JSON[network](h, "info", name).Net, c.want)
	}
	rig.Contains(t, h.Try("set", "v3", "--allow", "example.org").Stderr, "mode stays public", "--net allowlist")
	rig.Equal(t, "after set", networkOf(h, "v3"), "{public [example.org]}")
}
