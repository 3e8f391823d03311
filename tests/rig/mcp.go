package rig

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
)

// Server is `mirage mcp` on stdio, with a bare JSON-RPC client. It is safe for
// concurrent use.
type Server struct {
	*exec.Cmd
	home  *Home
	stdin io.WriteCloser

	mu      sync.Mutex
	lastID  int
	waiting map[int]chan json.RawMessage
	ended   chan struct{}
}

// MCP starts a server in dir with these flags, and initializes the session.
func (h *Home) MCP(dir string, flags ...string) *Server {
	h.t.Helper()
	s := &Server{
		Cmd:     h.Command(append([]string{"mcp"}, flags...)...),
		home:    h,
		waiting: map[int]chan json.RawMessage{},
		ended:   make(chan struct{}),
	}
	s.Dir = dir
	s.Stderr = os.Stderr
	stdout, err := s.StdoutPipe()
	Must(h.t, err)
	s.stdin, err = s.StdinPipe()
	Must(h.t, err)
	Must(h.t, s.Start())
	go s.read(stdout)
	h.t.Cleanup(s.Close)
	s.Request("initialize",
		`{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"rig","version":"1"}}`)
	_, _ = io.WriteString(s.stdin, `{"jsonrpc":"2.0","method":"notifications/initialized"}`+"\n")
	return s
}

// Close ends the server's input and waits for it to exit.
func (s *Server) Close() {
	_ = s.stdin.Close()
	<-s.ended
	_ = s.Wait()
}

// read hands each answer to the request that waits for it, until the server's output ends.
// Any line that is not JSON-RPC, and any protocol error, fails the test.
func (s *Server) read(stdout io.Reader) {
	defer close(s.ended)
	lines := bufio.NewReader(stdout)
	for {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		var message struct {
			JSONRPC, Method string
			ID              int
			Result, Error   json.RawMessage
		}
		if json.Unmarshal(line, &message) != nil || message.JSONRPC != "2.0" || message.Error != nil {
			s.home.t.Errorf("the server wrote %q", line)
		}
		s.mu.Lock()
		if reply := s.waiting[message.ID]; reply != nil && message.Method == "" {
			reply <- message.Result
		}
		s.mu.Unlock()
	}
}

// Request sends params, which is JSON, and returns the result: nil if the server
// ended first.
func (s *Server) Request(method, params string) json.RawMessage {
	reply := make(chan json.RawMessage, 1)
	s.mu.Lock()
	s.lastID++
	id := s.lastID
	s.waiting[id] = reply
	s.mu.Unlock()

	// Marshal checks the JSON, and puts it on one line.
	request := fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`, id, method, params)
	line, err := json.Marshal(json.RawMessage(request))
	if err != nil {
		s.home.t.Errorf("%s %s: %v", method, params, err)
		return nil
	}
	_, _ = s.stdin.Write(append(line, '\n')) // it fails only if the server has ended
	select {
	case result := <-reply:
		return result
	case <-s.ended:
		return nil
	}
}

// ToolResult is the answer to a call of a tool.
type ToolResult struct {
	IsError bool
	Content []struct {
		Type, Text, MIMEType string
		Data                 []byte
	}
	StructuredContent json.RawMessage
}

// Text returns the result's text.
func (r ToolResult) Text() (text string) {
	for _, content := range r.Content {
		text += content.Text
	}
	return text
}

// Try calls a tool. Its arguments are JSON, with verbs as in fmt.Sprintf.
func (s *Server) Try(tool, arguments string, values ...any) (result ToolResult) {
	raw := s.Request("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, tool, fmt.Sprintf(arguments, values...)))
	if json.Unmarshal(raw, &result) != nil {
		result.IsError = true
	}
	return result
}

// Call is Try for a call that must succeed, and decodes its structured result.
func Call[T any](s *Server, tool, arguments string, values ...any) (value T) {
	s.home.t.Helper()
	result := s.Try(tool, arguments, values...)
	if result.IsError || json.Unmarshal(result.StructuredContent, &value) != nil {
		s.home.t.Fatalf("%s %s: %s", tool, fmt.Sprintf(arguments, values...), result.Text())
	}
	return value
}
