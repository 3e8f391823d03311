// Package bench measures Mirage beside baselines in the same run. `make bench`
// runs it and prints a table.
package bench
