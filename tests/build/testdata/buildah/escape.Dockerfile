# escape=`
# syntax=docker/dockerfile:1
from base
env FIRST=1 `
    SECOND=2
run echo 'back\slash' `
    "$FIRST$SECOND" >/seen
