FROM server
RUN echo "$(id -u) $PWD $MODE $PATH" >/tmp/seen
LABEL version=2
EXPOSE 81
ENV EXTRA=$MODE
HEALTHCHECK NONE
# This drops the CMD of the base.
ENTRYPOINT exec httpd -f
