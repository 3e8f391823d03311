// Package callpb has the gRPC service by which one front makes calls in another process:
// in its worker, or on a host of a fleet. Package rpc is its client and its server.
// `make proto` generates it from call.proto.
package callpb
