# install_agent PROGRAM ROOT makes PROGRAM a service of the system under ROOT,
# which is empty for the running one. It prints the name of the service manager.

agent=/usr/bin/mirage-guest

install_agent() {
	if [ -e "$2/usr/lib/systemd/systemd" ] || [ -e "$2/lib/systemd/systemd" ]; then
		manager=systemd
	elif [ -d "$2/etc/runlevels/default" ]; then
		manager=openrc
	elif [ -f "$2/etc/inittab" ]; then
		manager=inittab
	else
		echo "the system has no systemd, OpenRC or inittab" >&2
		return 1
	fi
	cat "$1" >"$2$agent.new"
	chmod 755 "$2$agent.new"
	"add_to_$manager" "$2"
	# The program comes last, so a system that has it has the service too.
	mv -f "$2$agent.new" "$2$agent"
	echo "$manager"
}

add_to_systemd() {
	mkdir -p "$1/etc/systemd/system/multi-user.target.wants"
	cat >"$1/etc/systemd/system/mirage-guest.service" <<END
[Unit]
Description=Mirage guest agent
IgnoreOnIsolate=yes
StartLimitIntervalSec=0

[Service]
ExecStart=$agent
Restart=always
LimitNOFILE=65536:1048576
TasksMax=infinity

[Install]
WantedBy=multi-user.target
END
	ln -sf /etc/systemd/system/mirage-guest.service "$1/etc/systemd/system/multi-user.target.wants/"
	# A first boot applies the presets, and some systems disable all they do not name.
	mkdir -p "$1/etc/systemd/system-preset"
	echo 'enable mirage-guest.service' >"$1/etc/systemd/system-preset/10-mirage-guest.preset"
}

add_to_openrc() {
	cat >"$1/etc/init.d/mirage-guest" <<END
#!/sbin/openrc-run
description="Mirage guest agent"
supervisor=supervise-daemon
respawn_max=0
command=$agent
END
	chmod 755 "$1/etc/init.d/mirage-guest"
	ln -sf /etc/init.d/mirage-guest "$1/etc/runlevels/default/"
}

add_to_inittab() {
	grep -q ":$agent\$" "$1/etc/inittab" && return
	# BusyBox's init reads the first field as a terminal, and System V's as a name.
	if grep -q ':initdefault:' "$1/etc/inittab"; then
		printf '\nmg:2345:respawn:%s\n' "$agent"
	else
		printf '\n::respawn:%s\n' "$agent"
	fi >>"$1/etc/inittab"
}
