package hdfs

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

const (
	dialTimeout = 3 * time.Second
	// silence is how long a server may say nothing, or take nothing, before it is given up.
	silence = 30 * time.Second
)

// dial returns a connection that fails after silence.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return impatient{conn, bufio.NewReaderSize(conn, 1024)}, nil
}

type impatient struct {
	net.Conn
	buffered *bufio.Reader // the library reads each header in pieces; data goes past so small a buffer
}

func (c impatient) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(silence)) // on a closed socket the read fails too
	return c.buffered.Read(p)
}

func (c impatient) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(silence)) // as above
	return c.Conn.Write(p)
}

// socket is a connection that ends with its client.
type socket struct {
	net.Conn
	client *client
	forget func() bool
}

func (s *socket) Close() error {
	s.forget()
	return s.Conn.Close()
}

type nameNodeSocket struct {
	*socket
	protector *protector // nil without Kerberos
}

func (s nameNodeSocket) Write(packet []byte) (_ int, err error) {
	sent := s.client.editor.edit(packet)
	if s.protector != nil {
		if sent, err = s.protector.protect(sent); err != nil {
			return 0, err
		}
	}
	if _, err := s.socket.Write(sent); err != nil {
		return 0, err
	}
	return len(packet), nil
}

func (s nameNodeSocket) Read(p []byte) (int, error) {
	n, err := s.socket.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.client.silenced.Store(true)
	}
	return n, err
}

func (s nameNodeSocket) Close() error {
	s.client.lost.Store(true)
	return s.socket.Close()
}

type dataNodeSocket struct {
	*socket
	wanted int64 // set until the first write, if the socket is for a range
}

func (s *dataNodeSocket) Write(p []byte) (int, error) {
	if s.wanted == 0 {
		return s.socket.Write(p)
	}
	packet := limitRead(p, uint64(s.wanted))
	s.wanted = 0
	if _, err := s.socket.Write(packet); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Read never returns io.EOF, which the library would take for the end of the block.
func (s *dataNodeSocket) Read(p []byte) (int, error) {
	n, err := s.socket.Read(p)
	if err != nil {
		err = fmt.Errorf("DataNode %s: %s", s.RemoteAddr(), err.Error())
	}
	return n, err
}
