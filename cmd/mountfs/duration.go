package main

import (
	"errors"
	"strconv"
	"time"

	"github.com/spf13/pflag"
)

// durationFlag is a length of time that is not negative. A bare number is in seconds, as in fstab and timeout(1).
type durationFlag time.Duration

func duration(d *time.Duration) pflag.Value { return (*durationFlag)(d) }

func (*durationFlag) Type() string { return "TIME" }

func (d *durationFlag) String() string {
	if *d == 0 {
		return "0"
	}
	return time.Duration(*d).String()
}

func (d *durationFlag) Set(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return errors.New("write a time such as 500ms, 30s or 10m")
	}
	*d = durationFlag(parsed)
	return nil
}
