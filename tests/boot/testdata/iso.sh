#!/bin/sh
# iso.sh OUT: an ISO whose GRUB, started by EFI, prints a file of the ISO on the
# serial port and waits. Run it in an empty folder.
set -eu

mkdir iso
echo 'hello from the ISO' > iso/greeting
cat > grub.cfg <<'END'
search --file /greeting --set root
cat /greeting
sleep 3600
END
grub-mkimage -O x86_64-efi -p /EFI/BOOT -c grub.cfg -o BOOTX64.EFI iso9660 search cat sleep
mformat -C -i iso/efi.img -f 2880 ::
mmd -i iso/efi.img ::EFI ::EFI/BOOT
mcopy -i iso/efi.img BOOTX64.EFI ::EFI/BOOT
xorriso -as mkisofs -quiet -r -e efi.img -no-emul-boot -o "$1" iso
