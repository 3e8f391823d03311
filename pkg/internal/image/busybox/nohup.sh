#!/bin/sh
# Runs a command that ignores hang-ups. Debian builds busybox without this applet.

[ "$1" = -- ] && shift
if [ $# -eq 0 ]; then
	echo 'usage: nohup COMMAND [ARGUMENT]...' >&2
	exit 127
fi

trap '' HUP
if [ -t 0 ]; then
	exec </dev/null
fi
if [ -t 1 ]; then
	output=nohup.out
	[ -w . ] || output=$HOME/nohup.out
	echo "nohup: appending output to $output" >&2
	exec >>"$output"
fi
if [ -t 2 ]; then
	exec 2>&1
fi
exec "$@"
