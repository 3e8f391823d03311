FROM base
COPY --link a.txt /linked/
COPY --parents src/lib/util.c docs/*.md /parents/
COPY --parents src/./lib/util.c /pivot/
COPY --exclude=*.md --exclude=lib src /excluded
COPY --chmod=u+x,o-r b.txt /symbolic
