#!/bin/sh
# Writes DIR/root.tar, the files of the base images.
set -eu
umask 022
mkdir "$1/root"
cd "$1/root"

# It has every path that buildah mounts over, because buildah would add those that are missing.
mkdir -p bin dev etc home/app proc root run sys tmp usr/share/old/deep var/data
touch etc/hostname etc/hosts etc/resolv.conf
chmod 1777 tmp
ln -s usr/share shared

cp "$(command -v busybox)" bin/busybox
for applet in awk cat chmod chown cp echo env grep id ln ls mkdir mkfifo mv pwd rm sh sort stat test touch true; do
  ln -s busybox "bin/$applet"
done

cat >etc/passwd <<END
root:x:0:0::/root:/bin/sh
app:x:1000:1001::/home/app:/bin/sh
END
cat >etc/group <<END
root:x:0:
staff:x:50:app
app:x:1001:
END
echo one >usr/share/old/one
echo two >usr/share/old/deep/two
echo notes >usr/share/notes

tar --create --file ../root.tar --owner=0 --group=0 --numeric-owner -- *
