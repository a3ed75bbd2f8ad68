package p11kit

import (
	"encoding/binary"
	"errors"
)

// absentArray is the length that stands for a null pointer.
const absentArray = 0xffffffff

var errMalformed = errors.New("p11-kit sent a malformed answer")

// message is the body of a request. All numbers are big-endian, and PKCS #11's CK_ULONG always takes eight bytes.
type message []byte

func (m message) byte(v byte) message     { return append(m, v) }
func (m message) uint32(v uint32) message { return binary.BigEndian.AppendUint32(m, v) }
func (m message) ulong(v uint64) message  { return binary.BigEndian.AppendUint64(m, v) }

func (m message) length(n int) message {
	return m.uint32(uint32(n)) //nolint:gosec // Every value in a request is far smaller than 4 GiB.
}

func (m message) counted(v []byte) message { return append(m.length(len(v)), v...) }

// bytes appends an argument that is an array of bytes. Its first byte says that the array is present.
func (m message) bytes(v []byte) message { return m.byte(1).counted(v) }

// answer reads the body of a response. After a read past the end, every read returns zero and err is set.
type answer struct {
	rest []byte
	err  error
}

func (a *answer) take(n uint32) []byte {
	if a.err != nil || uint64(n) > uint64(len(a.rest)) {
		a.err = errMalformed
		return nil
	}
	taken := a.rest[:n]
	a.rest = a.rest[n:]
	return taken
}

func (a *answer) uint32() uint32 {
	if raw := a.take(4); raw != nil {
		return binary.BigEndian.Uint32(raw)
	}
	return 0
}

func (a *answer) ulong() uint64 { return uint64(a.uint32())<<32 | uint64(a.uint32()) }

func (a *answer) counted() []byte { return a.take(a.uint32()) }

// present reads the byte before an array or an attribute. A value is absent if it did not fit into the room that the
// request offered. The requests offer enough room, so an absent value is an error.
func (a *answer) present() {
	if flag := a.take(1); flag != nil && flag[0] == 0 {
		a.err = errors.New("the PKCS #11 module left out a value, or the value is too large")
	}
}

func (a *answer) bytes() []byte {
	a.present()
	return a.counted()
}

func (a *answer) ulongs() []uint64 {
	a.present()
	var values []uint64
	for n := a.uint32(); n > 0 && a.err == nil; n-- {
		values = append(values, a.ulong())
	}
	return values
}
