FROM base
ARG OWNER=app
COPY --chown=$OWNER:staff src /by-name
COPY --chown=12:34 a.txt /made/for/it/
COPY --chown=56 b.txt /one-number
COPY --chmod=640 a.txt /mode
COPY --chmod=0711 --chown=1:2 src/lib /var/data
