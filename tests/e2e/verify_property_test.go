package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/harness"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/servers"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// keepWriting calls write a few hundred times a second, until stop is called or the test ends.
func keepWriting(t *testing.T, write func() error) (stop func()) {
	stopping := make(chan struct{})
	var writer sync.WaitGroup
	writer.Go(func() {
		for {
			if err := write(); err != nil {
				t.Error(err)
				return
			}
			select {
			case <-stopping:
				return
			case <-time.After(3 * time.Millisecond):
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(stopping)
		writer.Wait()
	})
	t.Cleanup(stop)
	return stop
}

// The writers leave alone the rows from firstStill on, so that damage to those stays.
const firstStill, stillRows = 100_000, 60

// mostAhead is how many commits the writer may make beyond those that the copy has.
const mostAhead = 80

// busyTransaction changes the row 0 of each table, and some others.
func busyTransaction(random *rand.Rand, keyless bool) string {
	statements := []string{"BEGIN TRANSACTION", "UPDATE a SET n = n + 1 WHERE id = 0"}
	if keyless {
		statements = append(statements, "UPDATE log SET n = n + 1 WHERE id = 0")
	}
	for range random.IntN(4) {
		id, v := 1+random.IntN(30), random.IntN(1000)
		name := fmt.Sprintf("'%c%d'", "kK"[random.IntN(2)], id%10)
		choices := []string{
			fmt.Sprintf("IF NOT EXISTS (SELECT 1 FROM a WHERE id = %[1]d) INSERT a VALUES (%[1]d, %[2]d, N'long %[2]d')", id, v),
			fmt.Sprintf("UPDATE a SET n = %d WHERE id BETWEEN %d AND %d", v, id, id+3),
			fmt.Sprintf("DELETE a WHERE id = %d OR id BETWEEN 40 AND %d", id, firstStill-1),
			fmt.Sprintf("UPDATE a SET id = id + 1 WHERE id BETWEEN %d AND %d", id, firstStill-2),
			fmt.Sprintf("IF NOT EXISTS (SELECT 1 FROM b WHERE id = %[1]s) INSERT b VALUES (%[1]s, %[2]d)", name, v),
			fmt.Sprintf("UPDATE b SET id = %[1]s, n = %[2]d WHERE id = %[1]s", name, v),
			fmt.Sprintf("DELETE b WHERE id = %s", name),
		}
		if keyless {
			choices = append(choices, fmt.Sprintf("INSERT log VALUES (%[1]d, %[2]d), (%[1]d, %[2]d)", id, random.Int32()), fmt.Sprintf("DELETE log WHERE id = %d", id))
		}
		statements = append(statements, choices[random.IntN(len(choices))])
	}
	return strings.Join(append(statements, []string{"ROLLBACK", "COMMIT"}[min(1, random.IntN(10))]), "; ")
}

// damage spoils some still rows of the copy, and returns what verify --values must name.
func damage(random *rand.Rand, db servers.Database, keyless bool) (named []string) {
	for _, row := range random.Perm(stillRows)[:1+random.IntN(12)] {
		id := firstStill + row
		choices := [][2]string{
			{`DELETE FROM dbo.a WHERE id = #`, `dbo.a missing {"id":#}`},
			{`UPDATE dbo.a SET body = body || ' ' WHERE id = #`, `dbo.a different {"id":#} body`},
			{`UPDATE dbo.a SET n = NULL, body = upper(body) WHERE id = #`, `dbo.a different {"id":#} n body`},
			{`INSERT INTO dbo.a SELECT -id, n, body, _cdc_position FROM dbo.a WHERE id = #`, `dbo.a extra {"id":-#}`},
			{`DELETE FROM dbo.b WHERE id = 's#'`, `dbo.b missing {"id":"s#"}`},
			{`INSERT INTO dbo.b VALUES ('S#', 1)`, `dbo.b extra {"id":"S#"}`},
		}
		if keyless {
			choices = append(choices, [][2]string{
				{`DELETE FROM dbo.log WHERE ctid = (SELECT min(ctid) FROM dbo.log WHERE id = #)`, `dbo.log missing {"id":"#","n":"1"}`},
				{`INSERT INTO dbo.log SELECT * FROM dbo.log WHERE id = # LIMIT 1`, `dbo.log extra {"id":"#","n":"1"}`},
				{`INSERT INTO dbo.log VALUES (#, NULL)`, `dbo.log extra {"id":"#","n":null}`},
			}...)
		}
		chosen := choices[random.IntN(len(choices))]
		db.Exec(strings.ReplaceAll(chosen[0], "#", fmt.Sprint(id)))
		named = append(named, strings.ReplaceAll(chosen[1], "#", fmt.Sprint(id)))
	}
	return named
}

func TestVerifyNamesExactlyTheDamageAndRepairsIt(t *testing.T) {
	t.Parallel()
	postgres := servers.NewPostgres(t)
	for seed, r := range []reading{{"all", harness.ChangeTable}, {"all_with_old", harness.Function}, {"net", harness.Function}, {"net_with_merge", harness.ChangeTable}} {
		t.Run(fmt.Sprint("seed ", seed, ", ", r.mode), func(t *testing.T) {
			t.Parallel()
			checkVerify(t, postgres.Database(t), r, uint64(seed))
		})
	}
}

// checkVerify has a least-privilege login, a capture job that lags, and a reader that is killed while verify runs.
func checkVerify(t *testing.T, db servers.Database, r reading, seed uint64) {
	random, keyless := rand.New(rand.NewPCG(seed, 1)), !strings.HasPrefix(r.mode, "net")
	s := harness.Start(t, standin.Options{CaptureInterval: time.Duration(50+random.IntN(250)) * time.Millisecond})
	s.Table(r.path, "a", "id int PRIMARY KEY, n int, body nvarchar(max)")
	s.Table(r.path, "b", "id varchar(9) PRIMARY KEY, n int")
	s.Exec("INSERT a VALUES (0, 0, NULL)")
	if keyless {
		s.Table(r.path, "log", "id int, n int")
		s.Exec("INSERT log VALUES (0, 0)")
	}
	for id := firstStill; id < firstStill+stillRows; id++ {
		s.Exec("INSERT a VALUES (%[1]d, 1, N'still'); INSERT b VALUES ('s%[1]d', 1)", id)
		if keyless {
			s.Exec("INSERT log VALUES (%[1]d, 1), (%[1]d, 1)", id)
		}
	}
	s.Capture()
	// The limit has the source read in several chunks, with changes between them.
	c := newCopied(t, s.Pipeline(settings{"mode": r.mode, "net_interval": "150ms", "snapshot_rows_per_second": 600}).With(batchesOf(10+random.IntN(100))), toPostgres(db, ""))
	c.drain()
	reader := c.start()
	s.StartCaptureJob()
	writes, allowed := rand.New(rand.NewPCG(seed, 2)), 0
	stop := keepWriting(t, func() error {
		// On a busy machine the writer would leave the reader ever further behind. The row 0 counts the commits.
		if allowed <= 0 {
			var committed int
			if err := s.Admin.QueryRow("SELECT n FROM a WHERE id = 0").Scan(&committed); err != nil {
				return err
			}
			applied, _ := strconv.Atoi(db.Rows("SELECT n FROM dbo.a WHERE id = 0")[0])
			allowed = applied + mostAhead - committed
			return nil
		}
		allowed--
		_, err := s.Admin.Exec(busyTransaction(writes, keyless))
		return err
	})
	c.expect(0, nil)

	named := damage(random, db, keyless)
	wait := c.startVerify("--values")
	time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
	reader.Kill()
	c.start()
	interrupted := wait()
	require.Subset(t, named, interrupted.named(), interrupted.printed)
	require.NotZero(t, interrupted.code, interrupted.printed)

	c.expect(3, named, "--values")
	c.expect(0, named, "--values", "--repair")

	stop()
	s.Capture()
	c.expect(0, nil)
	assert.Equal(t, s.Rows("a", "b"), postgresRows(db, "a", "b"))
	if keyless {
		assert.Equal(t, sourceColumn(t, s, "SELECT CONCAT(id, ' ', n) FROM log"), slices.Sorted(slices.Values(db.Rows("SELECT concat(id, ' ', n) FROM dbo.log"))))
	}
}

func sourceColumn(t *testing.T, s *harness.Server, query string) (texts []string) {
	rows, err := s.Admin.Query(query)
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var text string
		require.NoError(t, rows.Scan(&text))
		texts = append(texts, text)
	}
	require.NoError(t, rows.Err())
	slices.Sort(texts)
	return texts
}
