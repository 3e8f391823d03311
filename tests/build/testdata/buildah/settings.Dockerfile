FROM base
MAINTAINER A Person <person@example.com>
ARG PORT=8080
LABEL plain=1 "with space"="two words" \
      port=$PORT
LABEL plain=2
EXPOSE $PORT 53/udp 443/tcp
VOLUME ["/var/data", "/home/app"]
VOLUME /tmp
STOPSIGNAL SIGUSR1
HEALTHCHECK --interval=5s --timeout=2s --start-period=1m --retries=4 CMD test -e /ready
CMD ["first"]
CMD echo "$HOME" last
ENTRYPOINT ["env", "A=1"]
ONBUILD RUN echo later
