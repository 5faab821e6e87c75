package prefetch

const (
	maxLead     = 512 // requests that a walk may be ahead of its program
	maxInFlight = 128

	// A young walk that looks right earns a bonus for each of its first reads, so that it is soon at full speed.
	bonusReads    = 80
	bonusRequests = 3
	bonusBytes    = 64 << 10

	// Misses stop earning after this many with no hit. A program that reads in no order needs far more before
	// it comes upon a guess by chance.
	patience         = 6
	shuffledPatience = 256
)

// A cost is what a store charges for.
type cost struct{ requests, bytes int64 }

func (c cost) plus(d cost) cost  { return cost{c.requests + d.requests, c.bytes + d.bytes} }
func (c cost) minus(d cost) cost { return cost{c.requests - d.requests, c.bytes - d.bytes} }
func (c cost) below(d cost) bool { return c.requests < d.requests && c.bytes < d.bytes }

// A budget decides how much one walk may guess.
type budget struct {
	lead cost // the most that may be guessed beyond reached
	held cost // the most that may lie unused for a program that reads in no order

	balance cost // earned and not spent
	spent   cost
	used    cost // of spent
	reached cost // what had been spent at the furthest guess that was read, or at the last miss

	misses   int
	backward int // misses of a file that precedes the one read before
	dry      int // misses since the last hit
	bonuses  int
}

func newBudget(memory int64) budget {
	return budget{lead: cost{maxLead, memory / 4}, held: cost{maxFiles / 2, memory / 2}}
}

// shuffled reports whether the program follows some other order than the listing's.
func (b *budget) shuffled() bool { return b.backward >= 3 && 4*b.backward >= b.misses }

func (b *budget) allows() bool {
	return cost{}.below(b.balance) && b.spent.minus(b.reached).below(b.lead)
}

// spend returns the total so far.
func (b *budget) spend(c cost) cost {
	b.balance, b.spent = b.balance.minus(c), b.spent.plus(c)
	return b.spent
}

// hit refunds a guess that was read, and pays as much again.
func (b *budget) hit(guess, upTo cost) {
	b.dry, b.used, b.balance = 0, b.used.plus(guess), b.balance.plus(guess)
	if upTo.requests > b.reached.requests {
		b.reached = upTo
	}
	b.earn(guess, true)
}

// miss pays for as much guessing as the read itself cost, unless guessing has been of no use.
func (b *budget) miss(read cost, backward bool) {
	b.misses, b.dry, b.reached = b.misses+1, b.dry+1, b.spent
	if backward {
		b.backward++
	}
	if b.dry <= patience || b.shuffled() && b.dry <= shuffledPatience {
		b.earn(read, b.shuffled() && b.dry > patience)
	} else {
		b.balance = cost{}
	}
}

func (b *budget) earn(c cost, promising bool) {
	if b.shuffled() && !b.spent.minus(b.used).below(b.held) {
		return
	}
	if promising && b.bonuses < bonusReads {
		b.bonuses++
		c = c.plus(cost{bonusRequests, bonusBytes})
	}
	c = c.plus(b.balance)
	b.balance = cost{min(c.requests, b.lead.requests), min(c.bytes, b.lead.bytes)}
}
