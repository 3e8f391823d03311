#!/bin/sh
# Stands in for the programs with which a Mac edits a guest's disk, each by a link
# to this file. Whatever disk is attached, its data volume is the folder
# $MIRAGE_TEST_MAC/volume. Calls are logged to the file "calls" beside it.
#
# Files there change the Mac: busy fails one attach, locked encrypts the volume,
# nosudo has sudo ask for a password, noowners has chown forget, nomount
# forbids mounts.
set -eu
cd "$MIRAGE_TEST_MAC"
name=${0##*/}
echo "$name $*" >>calls
fail() { echo "$name: $1" >&2; exit 1; }
plist() { echo '<?xml version="1.0" encoding="UTF-8"?><plist version="1.0">'"$1"'</plist>'; }
entry() { echo "<key>$1</key><string>$2</string>"; }
container() {
	echo "<dict><key>PhysicalStores</key><array><dict>$(entry DeviceIdentifier "$1")</dict></array><key>Volumes</key><array>
	<dict>$(entry DeviceIdentifier "$2s1")<key>Roles</key><array><string>System</string></array></dict>
	<dict>$(entry DeviceIdentifier "$2s5")<key>Roles</key><array><string>$3</string></array><key>Locked</key><$4/></dict></array></dict>"
}
for last; do :; done

case "$name $1" in
"hdiutil attach")
	[ -f "$last" ] || fail "no such file"
	[ ! -e busy ] || { rm busy; fail "Resource temporarily unavailable"; }
	: >attached
	plist "<dict><key>system-entities</key><array>
	<dict>$(entry dev-entry /dev/disk4s1)$(entry content-hint Apple_APFS_ISC)</dict>
	<dict>$(entry dev-entry /dev/disk4)$(entry content-hint GUID_partition_scheme)</dict>
	<dict>$(entry dev-entry /dev/disk4s2)$(entry content-hint Apple_APFS)</dict></array></dict>" ;;
"hdiutil detach")
	[ "$last" = /dev/disk4 ] && [ ! -e mounted ] || fail "cannot detach $last"
	rm attached ;;
"diskutil apfs")
	# The host's own data volume comes first.
	locked=false; [ ! -e locked ] || locked=true
	plist "<dict><key>Containers</key><array>$(container disk0s2 disk3 Data false)
	$(container disk4s1 disk5 Preboot false)$(container disk4s2 disk6 Data $locked)</array></dict>" ;;
"mount -t")
	[ "$5" = /dev/disk6s5 ] && [ -e attached ] && [ ! -e mounted ] || fail "cannot mount $5"
	[ ! -e nomount ] || fail "volume could not be mounted: Operation not permitted"
	echo "$4" >mounted
	rmdir "$last"
	ln -s "$PWD/volume" "$last" ;;
"umount "*)
	rm mounted "$last"
	mkdir "$last" ;;
"sudo "*)
	[ "$1" != -n ] || [ ! -e nosudo ] || fail "a password is required"
	while [ "$1" != 0:0 ]; do shift; done
	shift
	grep -q noowners mounted || [ -e noowners ] || printf '%s\n' "$@" | sed 's|.*/mirage-volume-[0-9]*||' >>owned-by-root ;;
"find "*)
	for path; do
		case $path in /*) grep -sqxF "/${path#*/mirage-volume-*/}" owned-by-root || echo "$path" ;; esac
	done ;;
*) fail "unexpected arguments" ;;
esac
