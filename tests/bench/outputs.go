package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/twmb/franz-go/pkg/kfake"
)

// destination starts a server, and returns the readers that write to it and the function that stops it.
type destination func(*shop) (readers []reader, stop func(), err error)

// outputs runs the outputs that have no case of their own. Source, reader and destination share the machine.
func (b bench) outputs() error {
	s, err := shopWith(backlog{narrow, b.rows(500_000), 10})
	if err != nil {
		return err
	}
	defer s.close()
	all := []reader{b.connect("drop", s, ""), b.connect("drop, behind a mapping", s, "").into("{drop: {}, " + maskName + "}")}
	for _, start := range []destination{b.intoHTTP, b.intoFile, b.intoLines, b.intoKafka} {
		readers, stop, err := start(s)
		if err != nil {
			return err
		}
		defer stop()
		all = append(all, readers...)
	}
	return b.race(all...)
}

func (b bench) parquetBesideRelease() error {
	for _, waiting := range []backlog{{narrow, b.rows(500_000), 10}, {wide, b.rows(100_000), 10}} {
		s, err := shopWith(waiting)
		if err != nil {
			return err
		}
		r, stop := intoS3(b.connect(waiting.name, s, ""), "parquet")
		err = b.raceRelease(r)
		stop()
		s.close()
		if err != nil {
			return err
		}
	}
	return nil
}

// countEnvelopes is much cheaper than parsing, which would take a core from the reader.
func countEnvelopes(text []byte) int { return bytes.Count(text, []byte(`{"op":`)) }

func (b bench) intoHTTP(s *shop) ([]reader, func(), error) {
	var envelopes atomic.Int64
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body) // the count shows what is missing
		envelopes.Add(int64(countEnvelopes(body)))
	}))
	r := b.connect("cdc_http", s, "").into(fmt.Sprintf("{cdc_http: {url: %q}}", endpoint.URL))
	r.arrived = func() (int, error) { return int(envelopes.Swap(0)), nil }
	return []reader{r}, endpoint.Close, nil
}

func (b bench) intoFile(s *shop) ([]reader, func(), error) {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return nil, nil, err
	}
	path := filepath.Join(dir, "t0.jsonl")
	r := b.connect("cdc_file", s, "").into(fmt.Sprintf("{cdc_file: {path: %q}}", strings.Replace(path, "t0.", "${! @table }.", 1)))
	r.prepare = func() error { return os.RemoveAll(path) }
	r.arrived = func() (int, error) {
		text, err := os.ReadFile(path)
		return countEnvelopes(text), err
	}
	return []reader{r}, func() { _ = os.RemoveAll(dir) }, nil
}

func (b bench) intoLines(s *shop) ([]reader, func(), error) {
	r, stop := intoS3(b.connect("cdc_s3, JSON lines", s, ""), "jsonl")
	return []reader{r}, stop, nil
}

// intoS3 gives each run an empty bucket, since a folder that another checkpoint has written is refused.
func intoS3(r reader, format string) (_ reader, stop func()) {
	objects := s3mem.New()
	store := httptest.NewServer(gofakes3.New(objects).Server())
	r = r.into(fmt.Sprintf("{cdc_s3: {bucket: lake, endpoint: %q, format: %s}}", store.URL, format))
	r.prepare = func() error {
		_ = objects.ForceDeleteBucket("lake") // the first run has none
		return objects.CreateBucket("lake")
	}
	return r, store.Close
}

func (b bench) intoKafka(s *shop) ([]reader, func(), error) {
	cluster, err := kfake.NewCluster(kfake.AllowAutoTopicCreation())
	if err != nil {
		return nil, nil, err
	}
	return []reader{b.connect("cdc_kafka", s, "").into(fmt.Sprintf("{cdc_kafka: {brokers: [%q]}}", cluster.ListenAddrs()[0]))}, cluster.Close, nil
}
