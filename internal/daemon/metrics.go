package daemon

import (
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/mountfs/mountfs/internal/control"
)

// metricsServer serves Prometheus metrics and Go's profiles. It takes its port before there is a mount, so that a
// bad address is refused early.
type metricsServer struct {
	listener net.Listener
	server   http.Server
}

func listenForMetrics(address string, log *slog.Logger) (*metricsServer, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--metrics: %w; name a free HOST:PORT, such as localhost:9469", err)
	}
	return &metricsServer{listener: listener, server: http.Server{
		ReadHeaderTimeout: 10 * time.Second, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}}, nil
}

func (m *metricsServer) start(status func() control.Status) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(status), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	m.server.Handler = mux
	go m.server.Serve(m.listener) //nolint:errcheck // it returns at Close
}

func (m *metricsServer) Close() error {
	defer m.listener.Close() // in case it was never served
	return m.server.Close()
}

// collector turns a Status into metrics. They name no file.
type collector func() control.Status

// Describe describes nothing, which leaves the checks to each scrape.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	emit := func(kind prometheus.ValueType, name, help string, value int64, labels prometheus.Labels) {
		desc := prometheus.NewDesc("mountfs_"+name, help, nil, labels)
		metric, err := prometheus.NewConstMetric(desc, kind, float64(value))
		if err != nil {
			metric = prometheus.NewInvalidMetric(desc, err)
		}
		out <- metric
	}
	s := c()
	var age time.Duration
	if !s.Oldest.IsZero() {
		age = time.Since(s.Oldest)
	}
	emit(gauge, "pending_ops", "Changes that are accepted and not stored.", int64(s.PendingOps), nil)
	emit(gauge, "pending_bytes", "Bytes of the pending changes.", s.PendingBytes, nil)
	emit(gauge, "oldest_pending_seconds", "Age of the oldest pending change.", int64(age.Seconds()), nil)
	emit(gauge, "failed_ops", "Pending changes whose last attempt failed.", int64(s.FailedOps), nil)
	emit(gauge, "conflicts", "Conflicts that no flush has reported.", int64(s.ConflictCount), nil)
	emit(counter, "stored_bytes_total", "Bytes of the changes that have been stored.", s.StoredBytes, nil)
	emit(counter, "cache_hits_total", "Reads whose bytes were in memory or on their way.", s.Cache.Hits, nil)
	emit(counter, "cache_misses_total", "Reads that asked the disk cache or the store.", s.Cache.Misses, nil)
	emit(gauge, "cache_memory_bytes", "File bytes cached in memory.", s.Cache.MemoryBytes, nil)
	emit(gauge, "cache_disk_bytes", "File bytes cached on disk.", s.Cache.DiskBytes, nil)
	for _, store := range s.Stores {
		labels, up := prometheus.Labels{"store": store.Name}, int64(0)
		if store.Problem == "" {
			up = 1
		}
		emit(gauge, "store_up", "1 unless calls to the store are failing.", up, labels)
		emit(counter, "store_errors_total", "Calls that the store failed to answer.", store.Errors, labels)
		emit(counter, "store_read_bytes_total", "Bytes read from the store.", store.BytesRead, labels)
		emit(counter, "store_written_bytes_total", "Bytes written to the store.", store.BytesWritten, labels)
		for kind, n := range store.Requests {
			emit(counter, "store_requests_total", "Calls to the store.", n, prometheus.Labels{"store": store.Name, "kind": kind})
		}
	}
}
