FROM base
RUN --mount=type=cache,id=shared,target=/mnt echo cached >/mnt/file
RUN --mount=type=cache,id=shared,target=/elsewhere cp /elsewhere/file /from-cache
RUN --mount=type=cache,id=owned,target=/mnt,uid=7,gid=8,mode=0750 stat -c '%u %g %a' /mnt >/new-cache
RUN --mount=type=tmpfs,target=/mnt touch /mnt/dropped && stat -f -c %T /mnt >/tmpfs
