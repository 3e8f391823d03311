#!/bin/sh
# Adds -T SECONDS and --timeout to busybox's wget, which Debian 12 builds without them.

seconds=0
# next says what the coming argument is: the timeout, another option's value, or past `--`.
next=
for argument; do
	shift
	case $next:$argument in
	timeout:*) seconds=$argument next= && continue ;;
	value:*) next= ;;
	rest:*) ;;
	:--) next=rest ;;
	:--timeout) next=timeout && continue ;;
	:--timeout=*) seconds=${argument#*=} && continue ;;
	:--header | :--post-data | :--post-file | :--user-agent | :--proxy | :--tries) next=value ;;
	:--output-document | :--output-file | :--directory-prefix) next=value ;;
	:-[!-]*)
		# In a group such as -qT5, all after the first option with a value is that value.
		switches=${argument%%[OoPYUTtn]*}
		option=${argument#"$switches"}
		case $option in
		T*)
			seconds=${option#T}
			[ -n "$seconds" ] || next=timeout
			[ "$switches" != - ] || continue
			argument=$switches
			;;
		[OoPYUt]) next=value ;;
		esac
		;;
	esac
	set -- "$@" "$argument"
done

case $seconds in
'' | *[!0-9]*)
	echo "wget: invalid number '$seconds'" >&2
	exit 1
	;;
esac
[ "$seconds" -gt 0 ] || exec /usr/bin/busybox wget "$@"

# watch ends a process that has neither read nor written for that long. Waiting for a slow
# reader of its output does not count.
watch() {
	idle=0 before=
	while sleep 1 && now=$(cat "/proc/$1/io"); do
		if [ "$now" != "$before" ] || grep -q pipe_write "/proc/$1/wchan"; then
			idle=0 before=$now
		elif [ $((idle += 1)) -ge "$seconds" ]; then
			kill -ALRM "$1"
			return
		fi
	done
}

exec 3<&0
/usr/bin/busybox wget "$@" <&3 3<&- &
download=$!
watch "$download" >/dev/null 2>&1 3<&- &
watcher=$!
for signal in HUP INT TERM; do
	trap "kill $download $watcher; trap - $signal; kill -$signal $$" "$signal"
done
wait "$download" 2>/dev/null
status=$?
kill "$watcher" 2>/dev/null
if [ "$(kill -l "$status")" = ALRM ]; then
	echo 'wget: download timed out' >&2
	exit 1
fi
exit "$status"
