package rig

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
)

// emptyHub returns the address of a registry on loopback that has no image. It
// stands in for Docker Hub, so that no name in a test leads off this machine.
var emptyHub = sync.OnceValue(func() string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path != "/v2/" {
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	return strings.TrimPrefix(server.URL, "http://")
})
