// Package mcp tests the MCP server from outside: its tool list against the rules
// of good tool design, its behaviour on real VMs, its profiles, and its dealings
// with the protocol's official clients and checkers.
package mcp
