FROM scratch
COPY --from=base /bin/busybox /bin/true
COPY --chown=1:1 docs /docs
ENTRYPOINT ["/bin/true"]
