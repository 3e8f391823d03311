# cloud-init runs this early in every boot. An agent that is there stays, since
# `mirage prep` may have put a newer one in its place.
[ -x "$agent" ] && exit

# On a bridge the VM has another MAC address, which the first boot's settings would not match.
echo 'updates: {network: {when: [boot]}}' >/etc/cloud/cloud.cfg.d/90-mirage.cfg

seed=$(mktemp -d)
mount -t iso9660 -o ro "$(findfs LABEL=cidata)" "$seed"
trap 'umount "$seed"; rmdir "$seed"' EXIT
manager=$(install_agent "$seed/mirage-guest" "")

case $manager in
systemd)
	systemctl daemon-reload
	# The service waits for this very step of the boot.
	systemctl start --no-block mirage-guest.service
	;;
openrc) rc-service mirage-guest start ;;
inittab) kill -HUP 1 ;;
esac
