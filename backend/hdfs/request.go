package hdfs

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
)

// The library leaves out parts of the NameNode's protocol that safe writing needs: a rename that does not replace,
// DataNodes to avoid, a retry that names the last block. It does let its caller supply the connection, and writes
// each request to it whole and in the clear, so requests are completed on their way out. Field numbers are those
// of Hadoop's ClientNamenodeProtocol.proto. Of a field that comes twice, the later one counts.

// fields is an encoded protocol buffer.
type fields []byte

func (f fields) bytes(n protowire.Number, value []byte) fields {
	return protowire.AppendBytes(protowire.AppendTag(f, n, protowire.BytesType), value)
}

func (f fields) text(n protowire.Number, value string) fields { return f.bytes(n, []byte(value)) }

func (f fields) number(n protowire.Number, value uint64) fields {
	return protowire.AppendVarint(protowire.AppendTag(f, n, protowire.VarintType), value)
}

func (f fields) flag(n protowire.Number, value bool) fields {
	return f.number(n, protowire.EncodeBool(value))
}

// first returns field 1, if f starts with it and it is a string or a message.
func (f fields) first() []byte {
	n, kind, size := protowire.ConsumeTag(f)
	if n != 1 || kind != protowire.BytesType {
		return nil
	}
	value, _ := protowire.ConsumeBytes(f[size:])
	return value
}

// request is a call to the NameNode. Its head starts with the name of the method.
type request struct{ envelope, head, body fields }

// parseRequest reports false for the packets of a handshake, which have fewer parts.
func parseRequest(packet []byte) (r request, ok bool) {
	ok = unframe(packet, &r.envelope, &r.head, &r.body)
	return r, ok
}

func (r request) packet() []byte { return frame(r.envelope, r.head, r.body) }

// unframe reports whether packet has just so many parts.
func unframe(packet []byte, parts ...*fields) bool {
	if len(packet) < 4 || int(binary.BigEndian.Uint32(packet)) != len(packet)-4 {
		return false
	}
	packet = packet[4:]
	for _, part := range parts {
		value, size := protowire.ConsumeBytes(packet)
		if size < 0 {
			return false
		}
		*part, packet = slices.Clip(value), packet[size:]
	}
	return len(packet) == 0
}

func frame(parts ...fields) []byte {
	packet := make([]byte, 4, 512)
	for _, part := range parts {
		packet = protowire.AppendBytes(packet, part)
	}
	binary.BigEndian.PutUint32(packet, uint32(len(packet)-4))
	return packet
}

// substitute is a request to send in place of the library's.
type substitute struct {
	of, method string
	body       fields
}

// editor completes the requests of one client.
type editor struct {
	shunned *shunned

	mu         sync.Mutex // guards the fields below, since the library renews leases in the background
	substitute substitute
	listAfter  string
	lastBlock  []byte // the block of the open file that was finished last
}

const (
	createNew        = 0x01
	createReplicated = 0x80 // even in an erasure-coded directory: the library cannot write stripes
)

func (e *editor) edit(packet []byte) []byte {
	r, ok := parseRequest(packet)
	if !ok {
		return packet
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	switch method := string(r.head.first()); method {
	case "":
		return packet
	case e.substitute.of:
		r.head, r.body = r.head.text(1, e.substitute.method), e.substitute.body
	case "getListing":
		// The library may repeat its request for the first page, and goes on from the page that this brings.
		if bytes.HasPrefix(r.body, fields{}.bytes(1, r.body.first()).text(2, "")) {
			r.body = r.body.text(2, e.listAfter)
		}
	case "create":
		e.lastBlock, r.body = nil, r.body.number(4, createNew|createReplicated)
	case "append":
		e.lastBlock = nil
	case "updateBlockForPipeline":
		e.lastBlock = slices.Clone(r.body.first())
	case "addBlock":
		for _, node := range e.shunned.list() {
			r.body = r.body.bytes(4, node)
		}
		if e.lastBlock != nil { // the library names it in its first attempt only
			r.body = r.body.bytes(3, e.lastBlock)
		}
	default:
		return packet
	}
	return r.packet()
}

// limitRead makes a request to a DataNode ask for at most n bytes. The library asks for the rest of the block,
// and the DataNode sends megabytes of it before it finds the socket closed. A SASL greeting passes unchanged.
func limitRead(packet []byte, n uint64) []byte {
	const readBlock, lengthField = "\x00\x1c\x51", 3 // the protocol's version, and the operation
	rest, ok := bytes.CutPrefix(packet, []byte(readBlock))
	body, size := protowire.ConsumeBytes(rest)
	if !ok || size != len(rest) {
		return packet
	}
	for unread := body; len(unread) > 0; unread = unread[size:] {
		number, kind, tag := protowire.ConsumeTag(unread)
		if _, _, size = protowire.ConsumeField(unread); size < 0 {
			break
		}
		if number == lengthField && kind == protowire.VarintType {
			length, _ := protowire.ConsumeVarint(unread[tag:])
			return protowire.AppendBytes([]byte(readBlock), fields(slices.Clip(body)).number(lengthField, min(length, n)))
		}
	}
	return packet
}

// with runs call while a field of e holds value.
func with[T any](e *editor, field *T, value T, call func() error) error {
	set := func(value T) {
		e.mu.Lock()
		defer e.mu.Unlock()
		*field = value
	}
	var zero T
	set(value)
	defer set(zero)
	return call()
}

// send makes a request whose reply says nothing, under cover of one of the library's that is like it.
func (c *client) send(method string, body fields) error {
	return with(&c.editor, &c.editor.substitute, substitute{"setPermission", method, body}, func() error {
		return c.Chmod("", 0) // the NameNode would refuse this path
	})
}

func (c *client) rename(from, to string, replace bool) error {
	return c.send("rename2", fields{}.text(1, from).text(2, to).flag(3, replace))
}

// remove deletes a file or an empty directory, if it exists.
func (c *client) remove(path string) error {
	return c.send("delete", fields{}.text(1, path).flag(2, false))
}

// mkdir makes a directory unless it exists.
func (c *client) mkdir(path string, mode uint32, parents bool) error {
	return c.send("mkdirs", fields{}.text(1, path).bytes(2, fields{}.number(1, uint64(mode))).flag(3, parents))
}

// mayChange asks whether the user may add to a directory and delete from it.
func (c *client) mayChange(dir string) error {
	const writeAndExecute = 3
	return c.send("checkAccess", fields{}.text(1, dir).number(2, writeAndExecute))
}

// located is status with the locations of the file's blocks. It needs Hadoop 3.1.
func (c *client) located(path string) (st *status, err error) {
	err = with(&c.editor, &c.editor.substitute, substitute{"getFileInfo", "getLocatedFileInfo", fields{}.text(1, path)}, func() error {
		st, err = c.status(path)
		return err
	})
	return st, err
}
