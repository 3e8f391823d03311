#!/bin/sh
# disk.sh ROOT.tar OUT: a GPT disk laid out like a cloud image, with GRUB on an
# EFI system partition and the root on ext4. Run it under fakeroot, in an empty folder.
set -eu
PATH=$PATH:/usr/sbin:/sbin

mkdir root
tar -xf "$1" -C root
echo 'LABEL=root / ext4 defaults 0 0' > root/etc/fstab
: > root/etc/machine-id

cat > grub.cfg <<'END'
search --label root --set root
linux /vmlinuz root=LABEL=root rw console=ttyS0 quiet mitigations=off cryptomgr.notests no_timer_check
initrd /initrd.img
boot
END
grub-mkimage -O x86_64-efi -p /EFI/BOOT -c grub.cfg -o BOOTX64.EFI part_gpt ext2 search linux boot

truncate -s 1040M "$2"
printf 'label: gpt\nstart=1MiB, size=8MiB, type=uefi\nstart=9MiB, size=1024MiB, type=linux\n' | sfdisk -q --no-tell-kernel "$2"
mformat -i "$2@@1M" -T 16384 ::
mmd -i "$2@@1M" ::EFI ::EFI/BOOT
mcopy -i "$2@@1M" BOOTX64.EFI ::EFI/BOOT
mke2fs -q -F -t ext4 -L root -d root -E offset=$((9 << 20)) "$2" 1024M
