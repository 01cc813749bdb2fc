package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure" // what a stream needs
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/postgres" // the output under test
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
)

// These cases time the output alone, on messages that are ready, against a real Postgres with default settings.

const (
	// postgresBatch is the input's default batch.rows.
	postgresBatch = 5000

	createNarrow = `DROP SCHEMA IF EXISTS dbo CASCADE; CREATE SCHEMA dbo; CREATE TABLE dbo.t (id integer PRIMARY KEY, account bigint,
		name varchar(50), code varchar(20), amount numeric(18,2), updated timestamp(6), active boolean, ref uuid)`
	narrowColumns = "id, account, name, code, amount, updated, active, ref"
	upsertNarrow  = `INSERT INTO dbo.t VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (id) DO UPDATE
		SET account = $2, name = $3, code = $4, amount = $5, updated = $6, active = $7, ref = $8`
)

// postgresWriter writes batch number i in one transaction.
type postgresWriter func(ctx context.Context, conn *pgx.Conn, i int) error

// postgresSnapshot compares with one COPY for each batch, of text that is ready.
func (b bench) postgresSnapshot(rows int) error {
	var stream narrowStream
	var texts [][]byte
	for id := range rows {
		if id%postgresBatch == 0 {
			texts = append(texts, nil)
		}
		stream.add(change.Read, id, id)
		texts[len(texts)-1] = appendNarrowLine(texts[len(texts)-1], id)
	}
	return b.racePostgres(nil, stream.batches(), "bare COPY", func(ctx context.Context, conn *pgx.Conn, i int) error {
		return copyNarrow(ctx, conn, texts[i])
	})
}

// postgresMixed compares with one prepared statement for each message, pipelined.
func (b bench) postgresMixed(rows, changes, hot int) error {
	var initial []byte
	for id := range rows {
		initial = appendNarrowLine(initial, id)
	}
	batches := mixedStream(rows, changes, hot).batches()
	var parser change.Parser
	return b.racePostgres(initial, batches, "row upserts", func(ctx context.Context, conn *pgx.Conn, i int) error {
		// A pipeline is one transaction.
		var statements pgx.Batch
		for _, message := range batches[i] {
			event, err := parser.Parse(message)
			if err != nil {
				return err
			}
			statement, row := upsertNarrow, event.After
			if event.Op == change.Delete {
				statement, row = "DELETE FROM dbo.t WHERE id = $1", event.Key
			}
			var values []any
			for _, value := range row.All() {
				values = append(values, value.String())
			}
			statements.Queue(statement, values...)
		}
		return conn.SendBatch(ctx, &statements).Close()
	})
}

func copyNarrow(ctx context.Context, conn *pgx.Conn, text []byte) error {
	_, err := conn.PgConn().CopyFrom(ctx, bytes.NewReader(text), "COPY dbo.t FROM STDIN")
	return err
}

// racePostgres runs the baseline and the output in turn, and fails unless they leave the same rows.
func (b bench) racePostgres(initial []byte, batches []service.MessageBatch, baselineName string, baseline postgresWriter) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	server, err := servers.StartPostgres()
	if err != nil {
		return err
	}
	defer server.Close()
	dsn := server.DSN("postgres")

	var walls [2][]time.Duration
	var digests [2]string
	var samples [2]activity
	for range b.runs {
		output, stop, err := startPostgresOutput(ctx, dsn, batches)
		if err != nil {
			return err
		}
		for i, writer := range []postgresWriter{baseline, output} {
			wall, digest, err := timePostgres(ctx, dsn, initial, len(batches), writer, &samples[i])
			if err != nil {
				return err
			}
			walls[i], digests[i] = append(walls[i], wall), digest
		}
		if err := stop(time.Minute); err != nil {
			return err
		}
		if digests[0] != digests[1] {
			return fmt.Errorf("the writers left different rows: %v", digests)
		}
	}

	changes := len(slices.Concat(batches...))
	for i, writer := range []string{baselineName, "cdc_postgres"} {
		seconds := median(walls[i]).Seconds()
		fmt.Printf("  %-36s %10.1f %6.2fx   %s\n", writer, float64(changes)/seconds, median(walls[0]).Seconds()/seconds, samples[i])
	}
	return nil
}

func startPostgresOutput(ctx context.Context, dsn string, batches []service.MessageBatch) (_ postgresWriter, stop func(time.Duration) error, _ error) {
	builder := service.NewStreamBuilder()
	if err := errors.Join(builder.SetLoggerYAML("level: ERROR"), builder.AddOutputYAML(fmt.Sprintf("cdc_postgres: {dsn: %q}", dsn))); err != nil {
		return nil, nil, err
	}
	send, err := builder.AddBatchProducerFunc()
	if err != nil {
		return nil, nil, err
	}
	stream, err := builder.Build()
	if err != nil {
		return nil, nil, err
	}
	go func() { _ = stream.Run(ctx) }() // send reports what fails
	return func(ctx context.Context, _ *pgx.Conn, i int) error { return send(ctx, batches[i]) }, stream.StopWithin, nil
}

// timePostgres sets the table up, times the writer and returns a digest of the rows.
func timePostgres(ctx context.Context, dsn string, initial []byte, batches int, writer postgresWriter, samples *activity) (wall time.Duration, digest string, _ error) {
	conn, err := pgx.Connect(ctx, dsn)
	if err != nil {
		return 0, "", err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, createNarrow); err != nil {
		return 0, "", err
	}
	if err := copyNarrow(ctx, conn, initial); err != nil {
		return 0, "", err
	}
	for statement := range strings.SplitSeq("VACUUM dbo.t; CHECKPOINT", ";") {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return 0, "", err
		}
	}
	stopSampling, err := samples.sample(ctx, dsn, conn)
	if err != nil {
		return 0, "", err
	}
	began := time.Now()
	for i := range batches {
		if err := writer(ctx, conn, i); err != nil {
			return 0, "", err
		}
	}
	wall = time.Since(began)
	if err := stopSampling(); err != nil {
		return 0, "", err
	}
	err = conn.QueryRow(ctx, "SELECT count(*) || ' ' || sum(hashtext(("+narrowColumns+")::text)) FROM dbo.t").Scan(&digest)
	return wall, digest, err
}
