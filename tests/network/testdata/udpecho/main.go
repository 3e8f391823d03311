// Udpecho is an image's ENTRYPOINT. With the arguments "--udp serve" it sends each datagram that
// reaches $ADDRESS back. With any others it prints them.
package main

import (
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"slices"
)

func main() {
	if !slices.Equal(os.Args[1:], []string{"--udp", "serve"}) {
		fmt.Printf("%q\n", os.Args[1:])
		return
	}
	address := netip.MustParseAddrPort(os.Getenv("ADDRESS"))
	socket, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	if err != nil {
		log.Fatal(err)
	}
	buffer := make([]byte, 1<<16)
	for {
		size, client, err := socket.ReadFrom(buffer)
		if err != nil {
			log.Fatal(err)
		}
		_, _ = socket.WriteTo(buffer[:size], client)
	}
}
