FROM base
SHELL ["/bin/env", "THROUGH=env", "/bin/sh", "-ec"]
RUN echo "$THROUGH" >/line
RUN ["/bin/sh", "-c", "echo \"$THROUGH\" >/list"]
CMD ["serve", "--all"]
