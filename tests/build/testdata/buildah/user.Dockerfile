FROM base
WORKDIR /work
WORKDIR sub/../deeper
RUN pwd >here && chmod 777 .
USER app
RUN echo "$(id -u) $(id -G) $HOME" >by-name
USER app:staff
RUN echo "$(id -u) $(id -g)" >with-group
USER 1234:5678
RUN echo "$(id -u) $(id -g)" >by-number
COPY a.txt owned-by-root
