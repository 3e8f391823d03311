// Package network tests real guests against a mock internet, in network
// namespaces that the tests make.
package network
