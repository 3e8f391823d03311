package fleet_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

const (
	serverIP  = "10.9.0.1"
	nomadAddr = "http://" + serverIP + ":4646"
)

// quietAgent keeps Nomad from looking for Consul, Docker, updates and cloud metadata.
const quietAgent = `
name      = %[1]q
data_dir  = %[2]q
bind_addr = %[3]q
log_level = "warn"
disable_update_check = true
acl {
  enabled = true
}
advertise {
  http = %[3]q
  rpc  = %[3]q
  serf = %[3]q
}
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
`

// Each host has room for its endpoint and two VMs of one processor.
const smallClient = `
client {
  servers           = [%q]
  network_interface = "eth0"
  cpu_total_compute = 2200
  alloc_mounts_dir  = %q
  meta { "mirage.macos" = "%t" }
  options {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}
`

// cluster is a Nomad server and three hosts, each in a network namespace on one
// bridge. Nomad and the hosts' Mirage run as an ordinary user.
type cluster struct {
	t     *testing.T
	ns    *rig.Namespace
	user  *rig.User
	homes map[string]string
	// agents are Nomad's processes, by the name of their node.
	agents map[string]*os.Process
	// These are Nomad's tokens: that of the bootstrap, and one for each policy in the manual.
	rootToken, operatorToken, frontToken string
}

func newCluster(t *testing.T, ns *rig.Namespace) *cluster {
	c := &cluster{t: t, ns: ns, user: rig.NewUser(t), homes: map[string]string{}, agents: map[string]*os.Process{}}
	nomad, err := exec.LookPath("nomad")
	rig.Must(t, err)
	ns.Run("sh", "-ec", `mkdir "$1/bin"; cp "$2"/mirage* "$3" "$1/bin"`,
		"sh", c.user.Dir, filepath.Dir(rig.Bin(t, "mirage")), nomad)
	ns.IP("link", "add", "fleet", "type", "bridge")
	ns.IP("addr", "add", serverIP+"/24", "dev", "fleet")
	ns.IP("link", "set", "fleet", "up")
	c.agent("server", serverIP, nil, "server {\n enabled = true\n bootstrap_expect = 1\n}\n")
	for i, name := range []string{"mac", "one", "two"} {
		c.addHost(name, fmt.Sprintf("10.9.0.%d", 11+i))
	}
	c.makeTokens()
	return c
}

// makeTokens gives the fronts no more than docs/fleet.md says that they need.
func (c *cluster) makeTokens() {
	rig.Eventually(c.t, "Nomad's ACLs are bootstrapped", func() bool {
		token, err := c.user.Command(c.user.Dir+"/bin/nomad",
			"acl", "bootstrap", "-address", nomadAddr, "-t", "{{.SecretID}}").Output()
		c.rootToken = strings.TrimSpace(string(token))
		return err == nil
	})
	manual, err := os.ReadFile(rig.Checkout() + "/docs/fleet.md")
	rig.Must(c.t, err)
	policyBlock := regexp.MustCompile("(?s)```hcl\n# ([a-z-]+)\\.hcl.*?\n(.*?)```")
	for _, policy := range policyBlock.FindAllStringSubmatch(string(manual), -1) {
		path := filepath.Join(c.user.Dir, policy[1]+".hcl")
		rig.Must(c.t, os.WriteFile(path, []byte(policy[2]), 0o644))
		c.nomad("acl", "policy", "apply", policy[1], path)
	}
	create := func(policies ...string) string {
		create := []string{"acl", "token", "create", "-t", "{{.SecretID}}"}
		return strings.TrimSpace(c.nomad(append(create, policies...)...))
	}
	c.frontToken, c.operatorToken = create("-policy=mirage"), create("-policy=mirage", "-policy=mirage-init")
}

func (c *cluster) addHost(name, ip string) {
	keeper := exec.CommandContext(c.t.Context(), "unshare", "--net", "sh", "-c", "echo; exec sleep 3600")
	made, err := keeper.StdoutPipe()
	rig.Must(c.t, err)
	rig.Must(c.t, keeper.Start())
	_, err = io.ReadFull(made, make([]byte, 1))
	rig.Must(c.t, err)
	pid := strconv.Itoa(keeper.Process.Pid)
	c.ns.IP("link", "add", name, "master", "fleet", "up", "type", "veth", "peer", "name", "eth0", "netns", pid)
	enter := []string{"nsenter", "--net", "--target", pid}
	script := "ip link set lo up; ip link set eth0 up; ip addr add " + ip + "/24 dev eth0"
	c.ns.Run(enter[0], append(enter[1:], "sh", "-ec", script)...)

	c.homes[name] = filepath.Join(c.user.Dir, name)
	mirage := func(args ...string) string {
		command := []string{"MIRAGE_HOME=" + c.homes[name], c.user.Dir + "/bin/mirage"}
		return c.user.Run("env", append(command, args...)...)
	}
	mirage("config", "set", "network", "none")
	c.agent(name, ip, enter, mirage("fleet", "config"),
		fmt.Sprintf(smallClient, serverIP, c.user.Dir+"/mounts-"+name, name == "mac"))
}

func (c *cluster) agent(name, ip string, enter []string, configs ...string) {
	args := []string{"env", "MIRAGE_CACHE=" + c.user.Dir + "/.mirage/cache", c.user.Dir + "/bin/nomad", "agent"}
	for i, config := range append(configs, fmt.Sprintf(quietAgent, name, c.user.Dir+"/nomad-"+name, ip)) {
		path := fmt.Sprintf("%s/%s-%d.hcl", c.user.Dir, name, i)
		rig.Must(c.t, os.WriteFile(path, []byte(config), 0o644))
		args = append(args, "-config", path)
	}
	var log strings.Builder
	cmd := c.user.Under(enter, args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &log, &log, 1
	rig.Must(c.t, cmd.Start())
	c.agents[name] = cmd.Process
	c.t.Cleanup(func() {
		if _ = cmd.Wait(); c.t.Failed() {
			c.t.Logf("Nomad on %s:\n%.3000s", name, &log)
		}
	})
}

func (c *cluster) nomad(args ...string) string {
	command := []string{"NOMAD_ADDR=" + nomadAddr, "NOMAD_TOKEN=" + c.rootToken, c.user.Dir + "/bin/nomad"}
	return c.user.Run("env", append(command, args...)...)
}

// left returns the scratch VMs and tickets on all hosts.
func (c *cluster) left() (paths []string) {
	for _, home := range c.homes {
		paths = append(append(paths, rig.Glob(c.t, home+"/scratch/*")...), rig.Glob(c.t, home+"/tickets/*")...)
	}
	return paths
}
