// Package soak holds the long test behind `make soak`.
package soak
