// Package demo is an S3 server on loopback that holds one bucket in memory, for trying mountfs without an account.
//
// gofakes3 speaks the protocol. This package adds what a mount needs and gofakes3 gets wrong or lacks: exact
// listings, metadata that is replaced and not merged, conditions on every call, and copies of parts.
package demo

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"
)

const bucketName = "demo"

// Server is a running demo server. What it holds is lost when it is closed.
type Server struct {
	Endpoint string // such as http://127.0.0.1:40123
	Bucket   string
	URL      string // s3://BUCKET
	Region   string
	// The server checks no signatures. It is the access key, which is new each time, that keeps other users out.
	AccessKey, SecretKey string

	http *http.Server
}

// Start starts a server whose bucket holds a few sample files.
func Start() (*Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("start the demo server: %w", err)
	}
	s := &Server{
		Endpoint: "http://" + listener.Addr().String(),
		Bucket:   bucketName, URL: "s3://" + bucketName, Region: "us-east-1",
		AccessKey: rand.Text(), SecretKey: "demo",
	}
	b := newBucket()
	for key, text := range samples() {
		b.store(key, newObject([]byte(text), map[string]string{"Content-Type": "text/plain"}))
	}
	s.http = &http.Server{Handler: newHandler(b, s.AccessKey), ReadHeaderTimeout: time.Minute}
	go func() { _ = s.http.Serve(listener) }() // it returns when the server is closed
	return s, nil
}

// Close stops the server.
func (s *Server) Close() error { return s.http.Close() }

func samples() map[string]string {
	files := map[string]string{
		"README.txt": "This folder is a bucket on an S3 server inside mountfs. Each file is one object.\n" +
			"Copy, edit, move and delete as you like: the bucket is in memory, and goes when the demo ends.\n",
		"data/planets.csv": "planet,radius_km\nMercury,2440\nVenus,6052\nEarth,6371\nMars,3390\n" +
			"Jupiter,69911\nSaturn,58232\nUranus,25362\nNeptune,24622\n",
	}
	for day := 1; day <= 3; day++ {
		var log strings.Builder
		for hour := range 24 {
			fmt.Fprintf(&log, "2025-01-%02dT%02d:00:00Z sample job=hourly rows=%d\n", day, hour, 1000+day*hour*37)
		}
		files[fmt.Sprintf("logs/2025-01-%02d.log", day)] = log.String()
	}
	return files
}
