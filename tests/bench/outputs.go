package main

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

// outputs runs each output end to end. Source, reader and destination share the machine.
func (b bench) outputs() error {
	s, err := shopWith(backlog{narrow, 500_000, 10})
	if err != nil {
		return err
	}
	defer s.close()

	objects := s3mem.New()
	if err := objects.CreateBucket("lake"); err != nil {
		return err
	}
	store := httptest.NewServer(gofakes3.New(objects).Server())
	defer store.Close()
	toS3 := func(format string) reader {
		return b.connect("cdc_s3, "+format, s, "").into(fmt.Sprintf("{cdc_s3: {bucket: lake, endpoint: %q, format: %s}}", store.URL, format))
	}

	cluster, err := kfake.NewCluster(kfake.AllowAutoTopicCreation())
	if err != nil {
		return err
	}
	defer cluster.Close()
	toKafka := b.connect("cdc_kafka", s, "").into(fmt.Sprintf("{cdc_kafka: {brokers: [%q]}}", cluster.ListenAddrs()[0]))

	var lines atomic.Int64
	endpoint := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		for body := bufio.NewScanner(request.Body); body.Scan(); {
			lines.Add(1)
		}
	}))
	defer endpoint.Close()
	toHTTP := b.connect("http_client, in bulk", s, "").into(fmt.Sprintf("{http_client: {url: %q}, processors: [{archive: {format: lines}}]}", endpoint.URL))
	toHTTP.arrived = func() (int, error) { return int(lines.Swap(0)), nil }

	postgres, err := servers.StartPostgres()
	if err != nil {
		return err
	}
	defer postgres.Close()
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, postgres.DSN("postgres"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	toPostgres := func(name, more, settings string) reader {
		r := b.connect(name, s, more).into(fmt.Sprintf("{cdc_postgres: {dsn: %q, %s}}", postgres.DSN("postgres"), settings))
		r.prepare = func() error {
			_, err := conn.Exec(ctx, "DROP SCHEMA IF EXISTS dbo CASCADE")
			return err
		}
		r.arrived = func() (rows int, err error) {
			err = conn.QueryRow(ctx, "SELECT count(*) FROM dbo.t0").Scan(&rows)
			return rows, err
		}
		return r
	}

	return b.race(b.connect("drop", s, ""), toHTTP, toS3("jsonl"), toS3("parquet"), toKafka,
		toPostgres("cdc_postgres, snapshot", fromSnapshot, ""), toPostgres("cdc_postgres, history", "", "mode: history"))
}
