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
