package hdfs

import "testing"

func TestNoRequestLeavesDuringTheHandshake(t *testing.T) {
	var p protector
	envelope := fields{}.number(1, 2)
	for _, packet := range [][]byte{[]byte("hrpc\x09\x00\xdf"), frame(envelope, saslState(saslNegotiate))} {
		if _, err := p.protect(packet); err != nil {
			t.Errorf("%q: %v", packet, err)
		}
	}
	for _, packet := range [][]byte{
		frame(envelope, saslState(saslResponse).text(saslTokenField, "no token")),
		frame(envelope, fields{}.text(3, "a connection's context")),
		request{envelope, fields{}.text(1, "mkdirs"), fields{}.text(1, "/secret")}.packet(),
	} {
		if _, err := p.protect(packet); err == nil {
			t.Errorf("%q was let out", packet)
		}
	}
}
