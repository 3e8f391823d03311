# This runs in a helper VM whose third disk is the one to prepare, with the agent
# on its standard input. It prints the service manager and the system's name.

# try_root installs the agent, and ends the script, if $1 is a system's root.
try_root() {
	[ -d "$1/usr/bin" ] && [ -d "$1/etc" ] || return 0
	[ -L "$1/etc/os-release" ] || [ -f "$1/etc/os-release" ] || return 0
	mount -o remount,rw /mnt
	install_agent - "$1"
	relabel "$1"
	cat "$1/etc/os-release" "$1/usr/lib/os-release" 2>/dev/null | sed -n 's/^PRETTY_NAME=//p' | head -n 1 | tr -d "\"'"
	umount /mnt
	exit 0
}

# relabel gives the new files their SELinux labels, without which they are ignored.
relabel() {
	policy=$(sed -n 's/^SELINUXTYPE=//p' "$1/etc/selinux/config" 2>/dev/null) || return 0
	chroot "$1" setfiles -i -F "/etc/selinux/$policy/contexts/files/file_contexts" \
		"$agent" /etc/systemd/system /etc/systemd/system-preset >&2 || touch "$1/.autorelabel"
}

for device in /dev/vdc /dev/vdc?*; do
	for type in ext4 xfs btrfs; do
		mount -t "$type" -o ro "$device" /mnt 2>/dev/null || continue
		# Distributions keep the root of a btrfs in a subvolume of one of these names.
		for root in /mnt /mnt/root /mnt/@ /mnt/@rootfs; do
			try_root "$root"
		done
		umount /mnt
	done
	head -c 2048 "$device" 2>/dev/null | grep -q -e LABELONE -e '^LUKS' && hidden=yes
done

if [ "${hidden-}" ]; then
	echo "its root is encrypted or on LVM" >&2
else
	echo "it holds no installed Linux on ext2, ext3, ext4, XFS or btrfs" >&2
fi
exit 1
