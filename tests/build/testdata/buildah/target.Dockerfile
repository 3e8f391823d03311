# Flags: --target wanted
FROM base AS unused
RUN exit 1

FROM base AS wanted
RUN echo wanted >/stage

FROM wanted
RUN exit 1
