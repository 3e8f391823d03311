FROM scratch AS files
COPY --chown=1:1 docs /docs

FROM scratch
COPY --from=base /bin/busybox /bin/true
COPY --from=files / /whole-stage/
ENTRYPOINT ["/bin/true"]
