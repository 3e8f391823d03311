FROM base
ADD plain.tar /plain/
ADD owned.tar.gz /owned
ADD docs.tar.xz no-suffix /several/
ADD not-an-archive.gz a.txt /files/
ADD docs /folder
COPY plain.tar /copied/
