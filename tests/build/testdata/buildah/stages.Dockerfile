FROM --platform=$BUILDPLATFORM base AS compile
WORKDIR /src
COPY src .
RUN mkdir /out && cat main.c lib/util.c >/out/program && chmod 750 /out/program && ln -s program /out/alias

FROM base
RUN echo unnamed >/numbered

FROM base AS runtime
ENV FROM_PARENT=1
WORKDIR /app
CMD ["./program"]

FROM runtime
COPY --from=compile /out .
COPY --from=1 /numbered /
COPY --from=server /usr/share/old /from-image
COPY --from=compile --chown=app:app /src/*.c /sources/
RUN echo "$FROM_PARENT" >inherited
