package service

import (
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Probes answers /healthz, /readyz and /metrics. A process is healthy while it answers:
// a restart would not bring back a database or an API server.
type Probes struct {
	ready atomic.Pointer[func() error]
}

// SetReady makes check decide /readyz. Until it is called, the service is not ready.
func (p *Probes) SetReady(check func() error) {
	p.ready.Store(&check)
}

// serve answers on listener until the function that it returns is called.
func (p *Probes) serve(listener net.Listener) (stop func()) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "ok", http.StatusOK)
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if check := p.ready.Load(); check == nil {
			http.Error(w, "starting", http.StatusServiceUnavailable)
		} else if err := (*check)(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			http.Error(w, "ok", http.StatusOK)
		}
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // it ends only through Close
	return func() { _ = server.Close() }
}
