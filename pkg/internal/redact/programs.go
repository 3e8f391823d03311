package redact

import (
	"regexp"
	"slices"
	"strings"
)

// This file has the options that take a credential in one program, and mean something
// else in the next.

// part returns the secret part of an option's value.
type part func(value string) span

func whole(value string) span { return span{0, len(value)} }

// after returns the part that follows the first separator, if there is one.
func after(separator string) part {
	return func(value string) span {
		first, _, found := strings.Cut(value, separator)
		if !found {
			return span{}
		}
		return span{len(first) + len(separator), len(value)}
	}
}

// afterUser returns the password in USER:PASSWORD. Services that take a key in place
// of the user want no password, or a fixed one.
func afterUser(value string) span {
	user, password, found := strings.Cut(value, ":")
	if found && (password == "" || password == "x-oauth-basic") {
		return whole(user)
	}
	return after(":")(value)
}

// cookies hides the value of curl's -b, unless that is the name of a file of cookies.
func cookies(value string) span {
	if !strings.Contains(value, "=") {
		return span{}
	}
	return whole(value)
}

// program says how some programs take a credential.
type program struct {
	// names are the programs, with spaces between them.
	names string
	// subcommand, if set, must come before the options.
	subcommand string
	options    map[string]part
	// switches are the letters that take no value, and so can stand before an
	// option's letter, as in curl -sSu.
	switches string
	// attached says that a short option's value is never the next word.
	attached bool
	// runsCommand says that the options end where a command begins. That is at the
	// first word that is neither an option nor the value of one in takeValues.
	runsCommand bool
	takeValues  []string
	// lastAfter matches a word after which the last argument is a credential.
	lastAfter func() *regexp.Regexp
	// argument matches a word whose first group is a credential.
	argument func() *regexp.Regexp
}

var programs = []program{
	{
		names:    "curl",
		switches: "#012346BGIJLNORSZafgijklnpqsv",
		options: map[string]part{
			"-u": afterUser, "--user": afterUser, "--expand-user": afterUser,
			"-U": afterUser, "--proxy-user": afterUser, "--expand-proxy-user": afterUser,
			"--proxy-u": afterUser, "--proxy-us": afterUser, "--proxy-use": afterUser,
			"-E": after(":"), "--cert": after(":"), "--proxy-cert": after(":"),
			"-b": cookies, "--cookie": cookies, "--oauth2-bearer": whole,
		},
		argument: lazy(`^[\w.-]+:([^\s/]+)@[\w.-]+`), // a URL or a proxy without its scheme
	},
	{names: "http https xh", options: map[string]part{"-a": whole, "--auth": whole}},
	{
		names: "mysql mysqladmin mysqlbinlog mysqlcheck mysqldump mysqlimport mysqlpump " +
			"mysqlsh mysqlshow mysqlslap mariadb mariadb-admin mariadb-backup " +
			"mariadb-check mariadb-dump mariadb-import mariadb-show",
		options:  map[string]part{"-p": whole},
		switches: "ABCENXfnqstv",
		attached: true,
	},
	{names: "mysqladmin mariadb-admin", options: map[string]part{"password": whole}},
	{
		names: "mongo mongosh mongodump mongoexport mongofiles mongoimport mongorestore " +
			"mongostat mongotop cqlsh",
		options: map[string]part{"-p": whole},
	},
	{
		names:   "redis-cli redis-benchmark valkey-cli valkey-benchmark",
		options: map[string]part{"-a": whole, "auth": whole, "AUTH": whole},
	},
	{
		names:       "sshpass",
		options:     map[string]part{"-p": whole},
		switches:    "v",
		runsCommand: true,
		takeValues:  []string{"-d", "-f", "-P"},
	},
	{
		names:      "docker podman buildah skopeo nerdctl helm oras crane az oc cf",
		subcommand: "login",
		options:    map[string]part{"-p": whole},
	},
	{
		names:   "podman buildah skopeo",
		options: map[string]part{"--creds": afterUser, "--src-creds": afterUser, "--dest-creds": afterUser},
	},
	{
		names:    "openssl",
		options:  map[string]part{"-k": whole, "-K": whole},
		argument: lazy(`(?s)(?:^|=)pass:(.*)`),
	},
	{names: "ssh-keygen", options: map[string]part{"-N": whole, "-P": whole}, switches: "pqy"},
	{
		//nolint:misspell // its makers spell it so
		names:   "sqlcmd bcp ipmitool mosquitto_pub mosquitto_sub",
		options: map[string]part{"-P": whole},
	},
	{names: "zip unzip", options: map[string]part{"-P": whole}, switches: "ejoqr"},
	{names: "7z 7za 7zz rar unrar", options: map[string]part{"-p": whole}, attached: true},
	{
		names:    "ldapadd ldapdelete ldapmodify ldappasswd ldapsearch ldapwhoami",
		options:  map[string]part{"-w": whole},
		switches: "LZvx",
	},
	{names: "smbclient rpcclient", options: map[string]part{"-U": after("%"), "--user": after("%")}},
	{names: "htpasswd", lastAfter: lazy(`^-[a-zA-Z]*b[a-zA-Z]*$`)},
	{names: "vault bao", lastAfter: lazy(`^login$`)},
	{names: "lftp", options: map[string]part{"-u": after(",")}},
	{names: "twine useradd usermod", options: map[string]part{"-p": whole}, switches: "m"},
}

// programName returns the last part of a path.
func programName(text string) string { return text[strings.LastIndexByte(text, '/')+1:] }

// hideOptions looks for programs anywhere in a command, since sudo, env, timeout,
// docker exec and many others run the rest of their arguments.
func hideOptions(words []*word) {
	for _, p := range programs {
		names := strings.Fields(p.names)
		for i, w := range words {
			if !slices.Contains(names, programName(w.text)) || namesSomethingElse(words, i) {
				continue
			}
			p.hideIn(words[i+1:])
			if !p.runsCommand {
				break // hideIn has covered all the remaining words.
			}
		}
	}
	if readsPassword(words) {
		for i, w := range words {
			if textAt(words, i-1) == "<<<" {
				w.hideFrom(0)
			}
		}
	}
}

// takesName lists the words after which "mysql" or "mongo" is a user, a host or a
// container, as in `docker run --name mongo -p 27017:27017`.
var takesName = []string{
	"-u", "--user", "-l", "-h", "--hostname", "--name", "--network", "--net", "--link", "ssh",
}

// namesSomethingElse reports whether word i only looks like a program or a subcommand.
func namesSomethingElse(words []*word, i int) bool {
	if slices.Contains(takesName, textAt(words, i-1)) {
		return true
	}
	// The first name after `docker exec -it` is the container's.
	for strings.HasPrefix(textAt(words, i-1), "-") && textAt(words, i-1) != "--" {
		i--
	}
	containerTools := []string{"docker", "podman", "compose", "docker-compose"}
	return textAt(words, i-1) == "exec" && slices.Contains(containerTools, textAt(words, i-2))
}

// hideIn hides the credentials among the words that follow the program's name.
func (p program) hideIn(args []*word) {
	for i := p.firstOption(args); i < len(args); i++ {
		w := args[i]
		p.hideArguments(w, args[len(args)-1])
		secretOf, start := p.option(w.text)
		if secretOf == nil {
			isOption := strings.HasPrefix(w.text, "-")
			isValue := slices.Contains(p.takeValues, textAt(args, i-1))
			if p.runsCommand && !isOption && !isValue {
				return // The command begins here.
			}
			continue
		}
		if start == len(w.text) { // The value is the next word, if there is one.
			if p.attached || i+1 == len(args) {
				continue
			}
			i++
			w = args[i]
			start = 0
		}
		secret := secretOf(w.text[start:])
		w.hide(start+secret.start, start+secret.end)
		if p.runsCommand {
			return
		}
	}
}

// firstOption returns where the options can begin, which is after the subcommand if one is needed.
func (p program) firstOption(args []*word) int {
	if p.subcommand == "" {
		return 0
	}
	for i, w := range args {
		if w.text == p.subcommand && !namesSomethingElse(args, i) {
			return i + 1
		}
	}
	return len(args)
}

// hideArguments applies lastAfter and argument to the word w. last ends the command.
func (p program) hideArguments(w, last *word) {
	if p.lastAfter != nil && p.lastAfter().MatchString(w.text) {
		if last != w && !strings.HasPrefix(last.text, "-") {
			last.hideFrom(0)
		}
	}
	if p.argument != nil {
		if match := p.argument().FindStringSubmatchIndex(w.text); match != nil {
			w.hideSpan(group(match, 1))
		}
	}
}

// option recognises one of the program's options, and says where in the word its
// value starts. That is at the end, if the value is the next word.
func (p program) option(text string) (secretOf part, start int) {
	if secretOf, ok := p.options[text]; ok {
		return secretOf, len(text)
	}
	if strings.HasPrefix(text, "--") {
		name, _, _ := strings.Cut(text, "=")
		return p.options[name], len(name) + 1
	}
	if !strings.HasPrefix(text, "-") {
		return nil, 0
	}
	letters := strings.TrimLeft(text[1:], p.switches)
	if letters == "" {
		return nil, 0
	}
	return p.options["-"+letters[:1]], len(text) - len(letters) + 1
}

// readsPassword reports whether a command takes a password on its standard input.
func readsPassword(words []*word) bool {
	for i, w := range words {
		before := textAt(words, i-1)
		switch {
		case w.text == "--password-stdin",
			w.text == "--with-token",
			programName(w.text) == "chpasswd",
			before == "sudo" && w.text == "-S",
			before == "passwd" && w.text == "--stdin":
			return true
		}
	}
	return false
}

// hideEcho hides what echo or printf writes.
func hideEcho(words []*word) {
	// It may follow a word such as {, then or sudo.
	start := slices.IndexFunc(words, func(w *word) bool {
		name := programName(w.text)
		return name == "echo" || name == "printf"
	})
	if start < 0 {
		return
	}
	for _, w := range words[start+1:] {
		if w.text != "-n" && w.text != "-e" {
			w.hideFrom(0)
		}
	}
}
