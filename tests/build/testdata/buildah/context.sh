#!/bin/sh
# Fills DIR with the context of all builds. Git cannot keep its modes, hard links and empty folder.
set -eu
umask 022
cd "$1"

mkdir -p src/lib/deep src/empty docs logs/kept odd
for file in a.txt b.txt 'with space.txt' naïve.txt .hidden src/main.c src/README.md src/lib/util.c \
  src/lib/deep/notes.md docs/guide.md docs/draft.md logs/1.log logs/kept/2.log src/lib/main.o odd/private odd/tool; do
  echo "this is $file" >"$file"
done
chmod 600 odd/private
chmod 755 odd/tool
chmod 750 src/lib/deep
ln odd/tool odd/same-tool
ln -s tool odd/relative
ln -s /etc/passwd odd/absolute
ln -s nowhere odd/dangling
ln -s a.txt link.txt

tar --create --file plain.tar --owner=0 --group=0 --numeric-owner src
tar --create --gzip --file owned.tar.gz --owner=7 --group=8 --numeric-owner odd
tar --create --xz --file docs.tar.xz --owner=0 --group=0 --numeric-owner docs
tar --create --bzip2 --file no-suffix --owner=0 --group=0 --numeric-owner b.txt
gzip <a.txt >not-an-archive.gz

cat >.dockerignore <<END
# Left over from earlier builds.
**/*.o
logs
!logs/kept
docs/d*.md
END
