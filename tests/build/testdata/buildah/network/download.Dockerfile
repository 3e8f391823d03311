FROM base
ARG SITE=http://203.0.113.7
ADD $SITE/b.txt /renamed
ADD --chmod=644 $SITE/plain.tar /var/data/
ADD --checksum=sha256:95ad06eb233e748f91351c9b054366b16f458988e3ca9385ff26311069d7104c $SITE/a.txt /checked/
ADD --unpack $SITE/docs.tar.xz /unpacked/
ADD --unpack=false docs.tar.xz /local/
