FROM base AS parent
ARG VERSION=1.2.3

FROM parent
ENV MINOR=${VERSION%.*} SLUG=${VERSION//./-}
EXPOSE 7000-7002/UDP
COPY --chmod=700 a.txt /private/folder/
RUN --mount=type=cache,from=parent,source=/usr/share/old,target=/seeded \
    --mount=from=scratch,target=/empty \
    cat /seeded/one >/from-seed && ls -A /empty >/from-scratch
USER app:staff
WORKDIR /made/by/app
SHELL ["/bin/sh", "-ec"]
CMD serve --all
