# Flags: --build-arg GIVEN=caller --build-arg UNDECLARED=1 --build-arg no_proxy=example.com
ARG IMAGE=base
ARG GLOBAL=global
ARG HIDDEN=hidden
FROM $IMAGE AS other
ARG ELSEWHERE=1
RUN echo "$GLOBAL|$ELSEWHERE" >/other

FROM ${IMAGE}
COPY --from=other /other /
ARG GLOBAL
ARG GIVEN=default
ARG DERIVED=${GIVEN}-2
ARG TARGETOS
ARG TARGETARCH
ARG SHADOWED=arg
ENV SHADOWED=env KEPT=$DERIVED
RUN echo "$GLOBAL|$HIDDEN|$ELSEWHERE|$GIVEN|$DERIVED|$UNDECLARED|$SHADOWED" >/seen
RUN echo "$TARGETOS/$TARGETARCH|$no_proxy" >/automatic
