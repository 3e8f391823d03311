# Turns the output of `go test -v` into a Markdown table, and fails if a test did.
BEGIN { print "| Check | Result | Time |\n|---|---|---|" }
$1 == "---" && $2 ~ /^(PASS|FAIL):$/ {
	sub(/^Test/, "", $3); gsub(/_/, " ", $3); gsub(/[()]/, "", $4)
	print "| " $3 " | " ($2 == "PASS:" ? "ok" : "**failed**") " | " $4 " |"
	rows++
}
/^(panic: |FAIL|SIG[A-Z]+: )/ { failed = 1 }
/^(panic: |SIG[A-Z]+: )/ { print "| " $0 " | **crashed** | |" }
# The scripts write this line, since a suite that is killed says nothing itself.
/^FAIL: / { print "| " substr($0, 7) " | **failed** | |" }
END { exit failed || !rows }
