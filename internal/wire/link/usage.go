package link

import (
	"container/list"
	"math/bits"
)

// These are estimates of memory, in bytes.
const (
	// frameOverhead is what yamux and the meter keep for one frame, in addition to the frame's data.
	frameOverhead = 64
	// streamOverhead is what the meter keeps for one stream. If yamux itself rejects a stream, this package never
	// closes that stream, so the stream counts until its link ends.
	streamOverhead = 128
	// waitOverhead is the goroutine and the buffers of a stream that waits for a relay.
	waitOverhead = 16 << 10
)

// fewFrames is the longest list of frames whose memory is small enough to ignore after the frames have been read.
const fewFrames = 128

// streamUsage estimates the memory of one stream, from when the stream is opened until this end closes it. The meter's
// lock guards it.
type streamUsage struct {
	// frames holds the length of each frame that has arrived and has not been read completely, oldest first.
	frames []uint32
	// readBytes is how much of the first frame has been read.
	readBytes uint32
	// bufferBytes is the total size of the buffers of those frames.
	bufferBytes int64
	// peakFrames is the greatest length that frames has had.
	peakFrames int

	// The fields below are used only on a link to a relay.

	// stream is set from when the stream is accepted until this end begins to close it.
	stream *Stream
	// waiters counts the stream's goroutines that wait for the relay.
	waiters int
	// element is the stream's place in [meter.sheddable], or nil.
	element *list.Element
}

// addFrame records that a frame with this much data is arriving.
func (u *streamUsage) addFrame(length uint32) {
	u.frames = append(u.frames, length)
	u.bufferBytes += bufferSize(length)
	u.peakFrames = max(u.peakFrames, len(u.frames))
}

// consume records that n bytes were read. yamux frees the buffer of a frame only when all of the frame has been read.
func (u *streamUsage) consume(n int) {
	u.readBytes += uint32(n) //nolint:gosec // n is at most the length of one frame
	for len(u.frames) > 0 && u.readBytes >= u.frames[0] {
		u.readBytes -= u.frames[0]
		u.bufferBytes -= bufferSize(u.frames[0])
		u.frames = u.frames[1:]
	}
}

// dataBytes returns the memory that the peer's frames take. yamux never shrinks its list of frames, so a list that was
// long still counts after the frames have been read.
func (u *streamUsage) dataBytes() int64 {
	if u.peakFrames > fewFrames {
		return u.bufferBytes + frameOverhead*int64(u.peakFrames)
	}
	return u.bufferBytes + frameOverhead*int64(len(u.frames))
}

// totalBytes returns all the memory that is counted for the stream.
func (u *streamUsage) totalBytes() int64 {
	return streamOverhead + waitOverhead*int64(u.waiters) + u.dataBytes()
}

// bufferSize returns the size of the buffer that yamux takes for a frame, which is the next power of two.
func bufferSize(length uint32) int64 { return 1 << bits.Len32(length-1) }
