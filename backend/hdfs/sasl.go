package hdfs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	krb "github.com/jcmturner/gokrb5/v8/client"
	"github.com/jcmturner/gokrb5/v8/crypto"
	"github.com/jcmturner/gokrb5/v8/gssapi"
	"github.com/jcmturner/gokrb5/v8/iana/keyusage"
	"github.com/jcmturner/gokrb5/v8/spnego"
	"github.com/jcmturner/gokrb5/v8/types"
	"google.golang.org/protobuf/encoding/protowire"
)

// Under hadoop.rpc.protection the library unwraps the NameNode's replies, but sends its requests bare, and the
// NameNode takes them. So they are wrapped on their way out, with what the handshake shows as it goes by.

// The fields and states of RpcSaslProto, in Hadoop's RpcHeader.proto.
const (
	saslStateField, saslTokenField = 2, 3

	saslNegotiate, saslInitiate, saslResponse, saslWrap = 1, 2, 4, 5
)

// The security layers of RFC 4752. Of those that the client names, the NameNode uses the strongest.
const layerIntegrity, layerPrivacy = 0x02, 0x04

// protector signs or seals what one Kerberised connection sends. The library writes one whole packet at a time.
type protector struct {
	kerberos *krb.Client // the library's
	login    spnego.KRB5Token

	agreed   bool // the handshake is over, and the fields below are set
	layers   byte
	envelope fields // that of any SASL message
	key      types.EncryptionKey
	sequence uint64 // of the last token sent
}

// protect returns what to send for packet. It fails rather than let a request out before the handshake's end.
func (p *protector) protect(packet []byte) ([]byte, error) {
	switch {
	case !p.agreed:
		return packet, p.follow(packet)
	case p.layers == 0:
		return packet, nil
	}
	token, err := p.wrap(packet)
	return frame(p.envelope, saslState(saslWrap).bytes(saslTokenField, token)), err
}

func saslState(state uint64) fields { return fields{}.number(saslStateField, state) }

// saslToken returns the token of a message in that state, or else nil.
func saslToken(message fields, state uint64) []byte {
	rest, ok := bytes.CutPrefix(message, protowire.AppendTag(saslState(state), saslTokenField, protowire.BytesType))
	if !ok {
		return nil
	}
	token, _ := protowire.ConsumeBytes(rest)
	return token
}

func (p *protector) follow(packet []byte) error {
	var envelope, message fields
	if bytes.HasPrefix(packet, []byte("hrpc")) {
		return nil
	}
	if unframe(packet, &envelope, &message) {
		if bytes.Equal(message, saslState(saslNegotiate)) {
			return nil
		}
		if token := saslToken(message, saslInitiate); token != nil {
			return p.login.Unmarshal(token)
		}
		if token := saslToken(message, saslResponse); token != nil {
			p.envelope = slices.Clone(envelope)
			return p.agree(token)
		}
	}
	return errors.New("an unknown packet in the SASL handshake")
}

// agree reads the client's last word, which names the layers.
func (p *protector) agree(token []byte) error {
	var choice gssapi.WrapToken
	if err := choice.Unmarshal(token, false); err != nil || len(choice.Payload) == 0 {
		return errors.New("the SASL handshake names no security layer")
	}
	if p.layers = choice.Payload[0] & (layerIntegrity | layerPrivacy); p.layers != 0 {
		request := &p.login.APReq
		_, p.key, _ = p.kerberos.GetCachedTicket(request.Ticket.SName.PrincipalNameString())
		if err := request.DecryptAuthenticator(p.key); err != nil { // so this is the key that the library used
			return fmt.Errorf("the ticket for the NameNode ran out during the handshake: %w", err)
		}
		p.sequence = uint64(request.Authenticator.SeqNumber)
	}
	p.agreed = true
	return nil
}

// wrap makes a token of RFC 4121, section 4.2.6.2.
func (p *protector) wrap(packet []byte) ([]byte, error) {
	cipher, err := crypto.GetEtype(p.key.KeyType)
	if err != nil {
		return nil, err
	}
	p.sequence++
	if p.layers&layerPrivacy == 0 {
		token := gssapi.WrapToken{EC: uint16(cipher.GetHMACBitLength() / 8), SndSeqNum: p.sequence, Payload: packet}
		if err := token.SetCheckSum(p.key, keyusage.GSSAPI_INITIATOR_SEAL); err != nil {
			return nil, err
		}
		return token.Marshal()
	}
	const sealed = "\x05\x04\x02\xff\x00\x00\x00\x00" // with no padding, which AES does not need, and no rotation
	header := binary.BigEndian.AppendUint64([]byte(sealed), p.sequence)
	_, secret, err := cipher.EncryptMessage(p.key.KeyValue, slices.Concat(packet, header), keyusage.GSSAPI_INITIATOR_SEAL)
	return slices.Concat(header, secret), err
}
