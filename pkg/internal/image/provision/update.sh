# This runs in a guest, as a child of its agent, with a newer agent on its standard
# input and that one's size as $1. It prints "restarting" if the new one takes over now.

running=$(readlink "/proc/$PPID/exe")
running=${running% (deleted)}
new=$running.new
trap 'rm -f "$new"' EXIT

cat >"$new"
chmod 755 "$new"
if [ "$(wc -c <"$new")" -ne "$1" ]; then
	echo "the new agent arrived incomplete" >&2
	exit 1
fi
# Given an argument, an agent says what it is and ends.
if ! "$new" --check 2>&1 | grep -q "Mirage's agent"; then
	echo "the new agent does not run in this guest" >&2
	exit 1
fi
# Without the first sync, a power cut could leave an empty file as the agent.
sync
mv -f "$new" "$running"
if command -v restorecon >/dev/null; then
	restorecon "$running" || true
fi
sync

# Only the services that install_agent makes are known to start the agent again.
if [ "$running" = "$agent" ] && grep -qs -e '^Restart=always' -e '^supervisor=' -e ":respawn:$agent\$" \
	/etc/systemd/system/mirage-guest.service /etc/init.d/mirage-guest /etc/inittab; then
	echo restarting
	kill "$PPID"
fi
