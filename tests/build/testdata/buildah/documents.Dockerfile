FROM base
ARG WORD=expanded
RUN <<END
echo "$WORD" >/script
echo second >>/script
END
RUN <<END
#!/bin/awk -f
BEGIN { print 6 * 7 >"/interpreted" }
END
RUN cat <<ONE >/one && cat <<-'TWO' >/two
$WORD
ONE
	$WORD
	TWO
COPY <<END /document
"$WORD" \$WORD
END
COPY --chmod=755 --chown=app:staff <<'literal' <<-trimmed /several/
$WORD
literal
	$WORD
	trimmed
