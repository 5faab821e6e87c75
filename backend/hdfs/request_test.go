package hdfs

import (
	"bytes"
	"testing"
)

func FuzzRequest(f *testing.F) {
	f.Add([]byte("hrpc\x09\x00\x00"))
	for _, method := range []string{"create", "addBlock", "complete", "updateBlockForPipeline", "renewLease", ""} {
		f.Add(request{fields{}.number(1, 2), fields{}.text(1, method), fields{}.text(1, "/f")}.packet())
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		e, sent := editor{shunned: &shunned{}, lastBlock: []byte("block")}, bytes.Clone(packet)
		edited := e.edit(packet)
		before, isRequest := parseRequest(sent)
		after, _ := parseRequest(edited)
		switch {
		case !bytes.Equal(packet, sent):
			t.Error("the library's buffer was changed")
		case !isRequest && !bytes.Equal(edited, sent):
			t.Error("a packet that is no request was changed")
		case isRequest && (!bytes.Equal(after.envelope, before.envelope) || !bytes.Equal(after.head, before.head) || !bytes.HasPrefix(after.body, before.body)):
			t.Errorf("%q became %q", before, after)
		}
	})
}

func readBlock(length ...uint64) []byte {
	body := fields{}.text(1, "header").number(2, 512)
	for _, n := range length {
		body = body.number(3, n)
	}
	return append([]byte{0, 28, 81, byte(len(body))}, body...)
}

func TestLimitRead(t *testing.T) {
	for asked, want := range map[uint64]uint64{1 << 27: 4096, 100: 100} {
		if got := limitRead(readBlock(asked), 4096); !bytes.Equal(got, readBlock(asked, want)) {
			t.Errorf("a request for %d bytes became %q", asked, got)
		}
	}
}

func FuzzLimitRead(f *testing.F) {
	f.Add(readBlock(1 << 27))
	f.Add([]byte("\xde\xad\xbe\xef\x02\x08\x00"))
	f.Fuzz(func(t *testing.T, packet []byte) {
		if got := limitRead(packet, 1); !bytes.HasPrefix(packet, readBlock()[:3]) && !bytes.Equal(got, packet) {
			t.Errorf("%q, which is no read, became %q", packet, got)
		}
	})
}
