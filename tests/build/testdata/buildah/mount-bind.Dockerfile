FROM base AS made
# Unlike BuildKit, buildah leaves a file at this target, so this is not the last stage.
RUN --mount=type=bind,source=a.txt,target=/one mkdir /out && cp /one /out/file

FROM base
RUN --mount=type=bind,source=src,target=/mnt cat /mnt/main.c >/from-context && ! touch /mnt/refused
RUN --mount=type=bind,from=made,source=/out,target=/mnt cp /mnt/file /from-stage
RUN --mount=type=bind,from=server,target=/mnt cp /mnt/usr/share/notes /from-image
RUN --mount=type=bind,from=made,source=/out,target=/mnt,rw echo dropped >/mnt/new && ls /mnt >/writable
