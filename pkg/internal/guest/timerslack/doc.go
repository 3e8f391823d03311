// Package timerslack keeps the Go runtime from slowing an emulated guest. While a Go
// program is busy, its monitor thread wakes every 20 µs, and under emulation
// those timer interrupts cost as much as the program's own work. With a large
// timer slack the kernel folds them into its tick.
package timerslack
