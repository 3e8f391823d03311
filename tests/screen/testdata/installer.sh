#!/bin/sh
# installer.sh OUT: an ISO of Debian's own network installer, with its own boot
# menu, that EFI starts. Run it in an empty folder.
set -eu

netboot=$(echo /usr/lib/debian-installer/images/*/amd64/text/debian-installer)
mkdir iso
cp -RL "${netboot##* }" iso/debian-installer
cat > early.cfg <<'END'
search --file /debian-installer/amd64/linux --set root
set prefix=($root)/debian-installer/amd64/grub
END
grub-mkimage -O x86_64-efi -p /EFI/BOOT -c early.cfg -o BOOTX64.EFI iso9660 search normal linux test font efi_gop gfxterm
mformat -C -i iso/efi.img -f 2880 ::
mmd -i iso/efi.img ::EFI ::EFI/BOOT
mcopy -i iso/efi.img BOOTX64.EFI ::EFI/BOOT
xorriso -as mkisofs -quiet -r -e efi.img -no-emul-boot -o "$1" iso
