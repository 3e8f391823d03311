// Package controlpb is generated from control.proto by `make proto`.
package controlpb
