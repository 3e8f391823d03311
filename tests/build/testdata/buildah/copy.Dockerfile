FROM base
COPY a.txt /renamed
COPY a.txt b.txt /new/folder/
COPY ["with space.txt", "naïve.txt", "/names/"]
COPY ?.txt /wild/
COPY src /tree
COPY docs /tree
COPY odd /odd/
COPY link.txt /followed
COPY b.txt /shared/through-link
COPY a.txt /var/data
WORKDIR /work
COPY .hidden .
COPY src/lib/*.c relative/
COPY b.txt /renamed
# This shows what .dockerignore leaves.
COPY . /context
