#!/bin/sh
# Stands in for the programs of a macOS guest, each by a link to this file. Its
# data volume is the folder $VOLUME, or the root. Calls are logged to /calls there.
#
# Files there change the guest: too-early drops one new user, provisioning lasts
# for one look at the marker of its end, and protected guards the crash reporter.
set -eu
root=${VOLUME:-}
name=${0##*/}
echo "$name $*" >>"$root/calls"

case "$name ${1:-}" in
"sw_vers -productVersion") echo 26.3.1 ;;
"sw_vers -buildVersion") echo 25D2128 ;;
"id -u") [ -d "$root/Users/$2" ] ;;
"sysadminctl -addUser")
	# Like the real one, it reports success while the directory service is not up.
	[ ! -e "$root/too-early" ] || exec rm "$root/too-early"
	mkdir -p "$root/Users/$2" && chmod 777 "$root/Users/$2"
	cat >"$root/Users/$2/password"
	[ -n "$root" ] || { echo "$2:x:501:20::/Users/$2:/bin/sh" >>/etc/passwd; chmod 666 /calls; } ;;
"sysadminctl -screenLock") [ "$(cat)" = "$(cat "$HOME/password")" ] ;;
"defaults "*)
	# Preferences for one host are files of their own, named after its hardware.
	folder=$HOME/Library/Preferences host=
	[ "$1" != -currentHost ] || { folder=$folder/ByHost host=.this-host; shift; }
	case $2 in /*) file=$root$2.plist ;; *) file=$folder/$2$host.plist ;; esac
	case "$1 $2" in "import "*/CrashReporter/*) [ ! -e "$root/protected" ] ;; esac
	if [ "$1" = import ]; then
		mkdir -p "${file%/*}" && cat >"$file"
	else
		cat "$file" 2>/dev/null || echo '<?xml version="1.0" encoding="UTF-8"?><plist version="1.0"><dict/></plist>'
	fi ;;
"stat -f") if [ -e "$root/private/etc/kcpassword" ]; then echo admin; else echo root; fi ;;
"stat /"*)
	[ -e "$root/provisioning" ] || { [ -e "$root$1" ]; exit; }
	mv "$root/provisioning" "$root/private/var/db/.AppleSetupDone"
	exit 1 ;;
"sqlite3 file:"*) exec /usr/bin/sqlite3 "file:$root${1#file:}" "$2" ;;
"createhomedir -c" | "pmset -a" | "launchctl enable" | "launchctl disable") ;;
*) echo "$name: unexpected arguments" >&2; exit 1 ;;
esac
