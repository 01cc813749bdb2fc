// Package prometheus adds the prometheus metrics exporter, which serves /metrics on Benthos's HTTP server.
package prometheus

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redpanda-data/benthos/v4/public/service"
)

func init() {
	spec := service.NewConfigSpec().
		Summary("Serves metrics at `/metrics` for Prometheus to scrape.").
		Description("Timings become histograms in seconds: a name that ends in `_ns` ends in `_seconds` here. It is the default exporter, and has no settings.")
	service.MustRegisterMetricsExporter("prometheus", spec, func(*service.ParsedConfig, *service.Logger) (service.MetricsExporter, error) {
		e := &exporter{registry: prometheus.NewRegistry()}
		e.registry.MustRegister(e, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		return e, nil
	})
}

// exporter collects its own vectors, unchecked, since components use one name with different labels.
type exporter struct {
	registry *prometheus.Registry
	vectors  sync.Map
}

func (*exporter) Describe(chan<- *prometheus.Desc) {}

func (e *exporter) Collect(metrics chan<- prometheus.Metric) {
	for _, vector := range e.vectors.Range {
		vector.(prometheus.Collector).Collect(metrics)
	}
}

// HandlerFunc is how Benthos finds the page to serve. One bad metric does not hide the rest.
func (e *exporter) HandlerFunc() http.HandlerFunc {
	return promhttp.HandlerFor(e.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP
}

func (*exporter) Close(context.Context) error { return nil }

// share returns the vector that was first made for this name and these labels.
func share[V prometheus.Collector](e *exporter, kind, name string, labels []string, fresh V) V {
	vector, _ := e.vectors.LoadOrStore(kind+"\x00"+name+"\x00"+strings.Join(labels, "\x00"), fresh)
	return vector.(V)
}

func (e *exporter) NewCounterCtor(name string, labels ...string) service.MetricsExporterCounterCtor {
	vector := share(e, "counter", name, labels, prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: name}, labels))
	return func(values ...string) service.MetricsExporterCounter {
		return counter{vector.WithLabelValues(valid(values)...)}
	}
}

func (e *exporter) NewGaugeCtor(name string, labels ...string) service.MetricsExporterGaugeCtor {
	vector := share(e, "gauge", name, labels, prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: name}, labels))
	return func(values ...string) service.MetricsExporterGauge {
		return gauge{vector.WithLabelValues(valid(values)...)}
	}
}

func (e *exporter) NewTimerCtor(name string, labels ...string) service.MetricsExporterTimerCtor {
	name = strings.TrimSuffix(name, "_ns") + "_seconds"
	vector := share(e, "timer", name, labels, prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: name}, labels))
	return func(values ...string) service.MetricsExporterTimer {
		return timer{vector.WithLabelValues(valid(values)...)}
	}
}

// valid mends label values that are not UTF-8, on which the client would panic.
func valid(values []string) []string {
	mended := make([]string, len(values))
	for i, value := range values {
		mended[i] = strings.ToValidUTF8(value, "\uFFFD")
	}
	return mended
}

type counter struct{ prometheus.Counter }

func (c counter) Incr(by int64) { c.IncrFloat64(float64(by)) }

// IncrFloat64 ignores a fall, on which the client would panic.
func (c counter) IncrFloat64(by float64) { c.Add(max(0, by)) }

type gauge struct{ inner prometheus.Gauge }

func (g gauge) Set(value int64)          { g.inner.Set(float64(value)) }
func (g gauge) SetFloat64(value float64) { g.inner.Set(value) }

type timer struct{ prometheus.Observer }

func (t timer) Timing(nanoseconds int64) { t.Observe(time.Duration(nanoseconds).Seconds()) }
