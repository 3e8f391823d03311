# Has every listening sshd load the new host keys. With the argument "start", it also
# starts the sshd that systemd may have given up on while there were no keys.

# catches_hangup succeeds once process $1 has a handler for SIGHUP. Before that, the
# signal would end it.
catches_hangup() {
	grep -qs '^SigCgt:.*[13579bdf]$' "/proc/$1/status"
}

sockets_of() {
	ls -l "/proc/$1/fd" 2>/dev/null | grep -o 'socket:.*'
}

# reload returns when process $1 listens again, or has had three seconds to.
reload() {
	before=$(sockets_of "$1")
	kill -HUP "$1" || return 0
	waits=0
	while [ $((waits += 1)) -le 30 ] && [ -d "/proc/$1" ]; do
		sockets_of "$1" | grep -qvxF "$before" && return
		sleep 0.1
	done
}

# reload_listeners fails if an sshd is still starting, perhaps with the old keys.
reload_listeners() {
	starting=
	for name in $(grep -lsx sshd /proc/[0-9]*/comm); do
		process=${name%/comm}
		pid=${process#/proc/}
		case " $reloaded " in *" $pid "*) continue ;; esac
		case $(tr -d '\0' <"$process/cmdline") in
		*'[listener]'*) ;;
		'' | 'sshd: '*) continue ;; # It has ended, or serves a session.
		esac
		if catches_hangup "$pid"; then
			reload "$pid"
			reloaded="$reloaded $pid"
		else
			starting=yes
		fi
	done
	[ -z "$starting" ]
}

reloaded=
tries=0
until reload_listeners || [ $((tries += 1)) -ge 100 ]; do
	sleep 0.1
done

if [ "${1-}" = start ] && [ -d /run/systemd/system ]; then
	for unit in ssh.service sshd.service dropbear.service; do
		systemctl -q is-enabled "$unit" 2>/dev/null || continue
		systemctl reset-failed "$unit"
		systemctl restart --no-block "$unit"
	done
fi
exit 0
