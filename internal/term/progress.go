package term

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"
)

const (
	redrawEvery = 200 * time.Millisecond
	barCells    = 20
)

// Progress keeps a few lines up to date at the foot of a terminal. Anywhere else it draws nothing.
type Progress struct {
	out     *os.File
	stop    chan struct{}
	drawing sync.WaitGroup

	mu   sync.Mutex // guards live
	live *Live
}

// ShowProgress draws what render returns, several times a second, until Stop. Work that ends at once draws nothing.
func ShowProgress(out *os.File, render func() string) *Progress {
	p := &Progress{out: out, stop: make(chan struct{}), live: NewLive(out)}
	if p.live == nil {
		return p
	}
	p.drawing.Go(func() {
		for {
			select {
			case <-p.stop:
				return
			case <-time.After(redrawEvery):
			}
			text := render()
			p.mu.Lock()
			p.live.Draw(text)
			p.mu.Unlock()
		}
	})
	return p
}

// Write prints whole lines above the progress. It is safe for concurrent use.
func (p *Progress) Write(lines []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.live.Clear()
	return p.out.Write(lines)
}

// Stop removes the progress from the screen.
func (p *Progress) Stop() {
	close(p.stop)
	p.drawing.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.live.Clear()
}

// Bar returns a progress bar, with its percentage, that is 27 columns wide.
func Bar(done, total int64) string {
	share := 0.0
	if total > 0 {
		share = min(max(float64(done)/float64(total), 0), 1)
	}
	full := int(share * barCells)
	return fmt.Sprintf("[%s%s] %3d%%", strings.Repeat("=", full), strings.Repeat(" ", barCells-full), int(share*100))
}
