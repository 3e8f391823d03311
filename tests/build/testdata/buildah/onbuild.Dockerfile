FROM framework AS parent
RUN echo "$PREPARED" >/after-triggers
ONBUILD RUN echo once >>/count
ONBUILD WORKDIR /child

FROM parent AS child
RUN pwd >/child-dir

FROM child
RUN cat /count >/grandchild
