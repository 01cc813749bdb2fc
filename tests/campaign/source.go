package campaign

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"time"

	_ "github.com/microsoft/go-mssqldb" // the administrator's driver

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

const (
	login, password = "reader", "Campaign-1"
	// silence outlasts the usual readerTimeout.
	silence = 1300 * time.Millisecond
)

// transaction is a commit. Its LSN is known once it is captured.
type transaction struct {
	lsn     string
	changes []change
}

// source is the server, and the model of what has been committed to it.
type source struct {
	server *standin.Server
	admin  *sql.DB
	// link is nil unless readers reach the server over a thin one.
	link    *wire
	random  *rand.Rand
	journal *journal
	// serial numbers statements and instances, also across a restore.
	serial int
	// other is captured, but left out of the config.
	other *table

	model
	backup *model
}

// model is what a restore puts back.
type model struct {
	tables  []*table
	history []transaction
	// captured counts the transactions that have their LSN.
	captured int
	maxLSN   string
	maxTime  time.Time
}

func (m model) clone() *model {
	m.history, m.tables = slices.Clone(m.history), slices.Clone(m.tables)
	for i, t := range m.tables {
		m.tables[i] = t.clone()
	}
	return &m
}

func newSource(random *rand.Rand, c config, faults *trap, journal *journal) *source {
	server, err := standin.Start(standin.Options{NoTLS: true, CaptureInterval: time.Hour, KeyUpdateSeqvals: c.seqvals})
	must(err)
	s := &source{server: server, random: random, journal: journal, other: &table{name: "other", key: intKey}, model: model{maxLSN: "0x00"}}
	s.reconnect()
	s.exec("CREATE LOGIN %[1]s WITH PASSWORD = '%[2]s'; CREATE USER %[1]s FOR LOGIN %[1]s", login, password)
	for i := range pick(random, 1, 2, 2, 3, 6) {
		s.tables = append(s.tables, newTable(random, string(rune('a'+i)), c))
		s.exec("%s", s.tables[i].definition())
	}
	s.exec("%s; INSERT other VALUES (0, 0)", s.other.definition())
	// These rows come before CDC, so only a snapshot shows them.
	s.work(pick(random, 0, 10))
	s.history = nil
	s.exec("EXEC sys.sp_cdc_enable_db; GRANT SELECT ON SCHEMA::dbo TO %[1]s; GRANT SELECT ON SCHEMA::cdc TO %[1]s", login)
	if c.destination.isPostgres() {
		s.exec("GRANT VIEW DATABASE STATE TO %s", login) // for verify
	}
	for _, t := range append(s.tables, s.other) {
		s.enable(t, "dbo_"+t.name)
	}

	if c.linkRate > 0 {
		direct := s.readerURL(0).Host
		s.link = newWire(new(trap))
		s.link.rate = c.linkRate
		go s.link.forwardTo(direct)
	}
	server.OnRequest(func(request standin.Request) standin.Fault { return faultAt(faults, atRequest, request.Login) })
	server.OnRead(func(read standin.Read) standin.Fault { return faultAt(faults, atRow, read.Login) })
	return s
}

func faultAt(trap *trap, at moment, user string) (fault standin.Fault) {
	const deadlockVictim = 1205
	if user != login {
		return fault
	}
	switch trap.pass(at) {
	case fails:
		fault.ErrorNumber = deadlockVictim
	case breaks:
		fault.Disconnect = true
	case stalls:
		time.Sleep(silence)
	}
	return fault
}

func (s *source) readerURL(timeout time.Duration) *url.URL {
	address, err := url.Parse(fmt.Sprint(s.server.URL(), "&connection+timeout=", timeout.Seconds()))
	must(err)
	address.User = url.UserPassword(login, password)
	if s.link != nil {
		address.Host = s.link.Addr().String()
	}
	return address
}

func (s *source) reconnect() {
	if s.admin != nil {
		_ = s.admin.Close() // its connection is cut
	}
	var err error
	s.admin, err = sql.Open("sqlserver", s.server.URL())
	must(err)
}

func (s *source) exec(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	s.journal.note("%s", text)
	_, err := s.admin.Exec(text)
	must(err)
}

func (s *source) work(transactions int) {
	for range transactions {
		s.transact(0)
	}
}

// transact runs a random transaction, which holds its locks for a while, and may roll back.
func (s *source) transact(hold time.Duration) {
	before := s.clone().tables
	text := "BEGIN TRANSACTION; "
	var changes []change
	for range pick(s.random, 1, 1, 2, 4, 10) {
		s.serial++
		t := pick(s.random, s.tables...)
		statement, made := t.statement(s.random, s.serial)
		for _, c := range made {
			changes = append(changes, change{t.name, c.before, c.after, s.serial})
		}
		text += statement
	}
	// Without a change in some captured table, the server would not tell the commit's LSN.
	if changes != nil && slices.ContainsFunc(s.tables, func(t *table) bool { return len(t.instances) == 0 }) {
		text += "UPDATE other SET n = n + 1; "
	}
	end := "COMMIT"
	if s.random.IntN(12) == 0 {
		end, changes = "ROLLBACK", nil
		for i, t := range s.tables {
			t.rows, t.copies = before[i].rows, before[i].copies
		}
	}
	s.exec("%sWAITFOR DELAY '00:00:00.%03d'; %s", text, hold.Milliseconds(), end)
	if changes != nil {
		s.history = append(s.history, transaction{changes: changes})
	}
	for _, t := range s.tables {
		for _, r := range t.rows {
			t.versions[r.version()] = r
		}
	}
}

// touch commits at least one change.
func (s *source) touch() {
	for before := len(s.history); len(s.history) == before; {
		s.work(1)
	}
}

// capture runs the capture job once, and learns the LSNs that the server gave.
func (s *source) capture() {
	rows, err := s.admin.Query("EXEC sys.sp_cdc_scan; SELECT start_lsn, tran_end_time, CASE WHEN tran_id = 0x00 THEN 0 ELSE 1 END " +
		"FROM cdc.lsn_time_mapping WHERE start_lsn > " + s.maxLSN + " ORDER BY start_lsn")
	must(err)
	defer rows.Close()
	var lsns []string
	for rows.Next() {
		var lsn []byte
		var isTransaction bool
		must(rows.Scan(&lsn, &s.maxTime, &isTransaction))
		s.maxLSN = fmt.Sprintf("0x%X", lsn)
		if isTransaction {
			lsns = append(lsns, s.maxLSN)
		}
	}
	must(rows.Err())
	if waiting := len(s.history) - s.captured; len(lsns) != waiting {
		must(fmt.Errorf("the server captured %d transactions, not %d", len(lsns), waiting))
	}
	for _, lsn := range lsns {
		s.history[s.captured].lsn = lsn
		s.captured++
	}
	s.journal.note("captured %v up to %s", lsns, s.maxLSN)
}

// lookUp returns the LSN that a query gives, or "".
func (s *source) lookUp(format string, args ...any) string {
	var lsn []byte
	must(s.admin.QueryRow("SELECT (" + fmt.Sprintf(format, args...) + ")").Scan(&lsn))
	if lsn == nil {
		return ""
	}
	return fmt.Sprintf("0x%X", lsn)
}

// commitBelow counts back from the last commit at or below an LSN.
func (s *source) commitBelow(lsn string, back int) string {
	return s.lookUp("SELECT start_lsn FROM cdc.lsn_time_mapping WHERE start_lsn <= %s ORDER BY start_lsn DESC OFFSET %d ROWS FETCH NEXT 1 ROWS ONLY", lsn, back)
}

func (s *source) startOf(instance string) string {
	return s.lookUp("SELECT start_lsn FROM cdc.change_tables WHERE capture_instance = '%s'", instance)
}

// keptFrom returns the LSN from which the server still has a table's changes.
func (s *source) keptFrom(t *table) string {
	return s.lookUp("SELECT MIN(start_lsn) FROM cdc.change_tables WHERE source_object_id = OBJECT_ID('%s')", t.name)
}

// next returns a text that sorts right behind an LSN.
func next(lsn string) string { return lsn + "+" }

func (s *source) enable(t *table, instance string) {
	s.exec("EXEC sys.sp_cdc_enable_table @source_schema = 'dbo', @source_name = '%s', @capture_instance = '%s', @role_name = NULL", t.name, instance)
	t.instances = append(t.instances, instance)
}

func (s *source) addInstance(t *table, addColumn bool) {
	s.serial++
	if addColumn {
		s.exec("ALTER TABLE %s ADD %s%d int", t.name, addedColumn, s.serial)
		s.history = append(s.history, transaction{}) // it is captured as a commit without changes
	}
	s.enable(t, fmt.Sprintf("dbo_%s_%d", t.name, s.serial))
}

// widen gives a table's first varchar(20) or int column more room. It reports false if there is none.
func (s *source) widen(t *table) bool {
	wider := map[string]string{"int": "bigint", "varchar(20)": "nvarchar(40)"}
	i := slices.IndexFunc(t.types, func(each string) bool { return wider[each] != "" })
	if i < 0 {
		return false
	}
	t.types[i] = wider[t.types[i]]
	s.exec("ALTER TABLE %s ALTER COLUMN c%d %s", t.name, i, t.types[i])
	s.history = append(s.history, transaction{})
	return true
}

func (s *source) rename(t *table) {
	s.serial++
	name := fmt.Sprintf("%.1s_as_%d", t.name, s.serial)
	s.exec("EXEC sp_rename 'dbo.%s', '%s'", t.name, name)
	t.name = name
}

func (s *source) dropOldestInstance(t *table) {
	s.exec("EXEC sys.sp_cdc_disable_table @source_schema = 'dbo', @source_name = '%s', @capture_instance = '%s'", t.name, t.instances[0])
	t.instances = t.instances[1:]
}

func (s *source) cleanUp(t *table, below string) {
	for _, instance := range slices.Concat(s.other.instances, t.instances) {
		if s.startOf(instance) < below {
			s.exec("EXEC sys.sp_cdc_cleanup_change_table @capture_instance = '%s', @low_water_mark = %s, @threshold = 5000", instance, below)
		}
	}
}

func (s *source) backUp() {
	s.exec("BACKUP DATABASE shop TO DISK = 'backup'")
	s.backup = s.clone()
}

// restore returns the transactions that it undoes.
func (s *source) restore() (undone []transaction) {
	s.server.AdvanceClock(time.Minute)
	s.exec("USE master; RESTORE DATABASE shop FROM DISK = 'backup' WITH REPLACE")
	s.reconnect()
	undone = s.history[len(s.backup.history):]
	s.model = *s.backup.clone()
	return undone
}

func (s *source) changesCommitted() (count int) {
	for _, each := range s.history {
		count += len(each.changes)
	}
	return count
}

func (s *source) close() {
	_, _ = s.admin.Close(), s.server.Close()
	if s.link != nil {
		_ = s.link.Close()
	}
}
