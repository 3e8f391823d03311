// Package rest tests `mirage serve` from outside, with a TypeScript client that is generated
// from its OpenAPI document.
package rest
