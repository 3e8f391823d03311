FROM base
RUN mkdir -p /out/sub && echo shell >/out/form \
    # A comment may stand between the lines.
    && echo second >>/out/form
RUN ["/bin/touch", "/out/$NOT_EXPANDED", "/out/with space"]
RUN cd /out && ln form hard && ln -s ../missing soft && mkfifo -m 640 pipe
RUN cd /out && echo x >setuid && chown 5:6 setuid && chmod 6755 setuid && chmod 1770 sub
RUN umask >/out/umask && pwd >/out/dir && id -u >/out/user && echo "$HOME" >/out/home
RUN echo kept >/tmp/file
