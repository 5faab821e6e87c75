package resilient

import (
	"cmp"
	"context"
	"io"

	"golang.org/x/time/rate"
)

// Bandwidth limits the bytes sent to, and separately those received from, all the stores that share it.
type Bandwidth struct{ ways [2]throttle }

type direction uint8

const (
	up direction = iota
	down
)

type throttle struct {
	limiter *rate.Limiter
	// turn is held while one caller's bytes are paid for. Else all bodies would be ready at once, and late.
	turn chan struct{}
}

// NewBandwidth returns a limit of so many bytes a second, or for 0 nil, which is no limit.
func NewBandwidth(bytesPerSecond int64) *Bandwidth {
	if bytesPerSecond <= 0 {
		return nil
	}
	b := &Bandwidth{}
	for way := range b.ways {
		tenthOfASecond := int(max(bytesPerSecond/10, 1))
		b.ways[way] = throttle{rate.NewLimiter(rate.Limit(bytesPerSecond), tenthOfASecond), make(chan struct{}, 1)}
	}
	return b
}

// pay waits until n more bytes are within the limit.
func (b *Bandwidth) pay(ctx context.Context, way direction, n int64) error {
	if b == nil || n == 0 {
		return nil
	}
	t := b.ways[way]
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for burst := int64(t.limiter.Burst()); n > 0; n -= burst {
		if t.limiter.WaitN(ctx, int(min(n, burst))) != nil {
			return cmp.Or(ctx.Err(), context.DeadlineExceeded) // the limiter sees a deadline coming
		}
	}
	return nil
}

// pacedBody pays for a body as it is read, for one that is too large to pay for beforehand.
type pacedBody struct {
	ctx       context.Context
	bandwidth *Bandwidth
	body      io.ReaderAt
}

func (b pacedBody) ReadAt(p []byte, off int64) (int, error) {
	if err := b.bandwidth.pay(b.ctx, up, int64(len(p))); err != nil {
		return 0, err
	}
	return b.body.ReadAt(p, off)
}
