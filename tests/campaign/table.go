package campaign

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// row holds each column's JSON. The columns id and n name one version of one row, since every statement writes a new n.
type row map[string]json.RawMessage

func (r row) id() string      { return string(r["id"]) }
func (r row) version() string { return r.id() + "/" + string(r["n"]) }

// equal ignores the columns that a switch-over adds, which stay null and are absent before it.
func (r row) equal(other row) bool {
	names := row{}
	maps.Copy(names, r)
	maps.Copy(names, other)
	for name := range names {
		if string(r[name]) != string(other[name]) && (!strings.HasPrefix(name, addedColumn) || r[name] != nil && other[name] != nil) {
			return false
		}
	}
	return true
}

const addedColumn = "added"

// The kinds of key, as the start of a table's definition.
const (
	intKey       = "id int PRIMARY KEY"
	compositeKey = "part int, id int, PRIMARY KEY (part, id)"
	// textKey ignores letter case.
	textKey = "id varchar(8) PRIMARY KEY"
	noKey   = "id int"
)

// table is the model of a source table. Its statements return their T-SQL and the changes that it must make.
type table struct {
	name, key string
	// types are those of the columns c0, c1 and so on.
	types []string
	// rows are by the number in their id.
	rows map[int]row
	// copies says how often a table without a key holds each row.
	copies map[int]int
	// versions has every row that was ever committed, also before CDC or a restore.
	versions map[string]row
	// instances has the older first.
	instances []string
}

// change is one row's change. An insert has no before, and a delete no after.
type change struct {
	table         string
	before, after row
	// statement rises within a transaction. The rows of one statement change in no particular order.
	statement int
}

func (c change) op() string {
	switch {
	case c.before == nil:
		return "insert"
	case c.after == nil:
		return "delete"
	}
	return "update"
}

func (c change) row() row { return message{Before: c.before, After: c.after}.row() }

func newTable(random *rand.Rand, name string, c config) *table {
	t := &table{name: name, key: pick(random, intKey, intKey, compositeKey, textKey, noKey), rows: map[int]row{}, copies: map[int]int{}, versions: map[string]row{}}
	if t.key == noKey && (c.isNet() || c.upgrades) {
		t.key = intKey
	}
	// Past eight columns the update mask has a second byte.
	for range pick(random, 0, 1, 3, 10) {
		t.types = append(t.types, pick(random, "int", "varchar(20)", "nvarchar(max)", pick(random, sampleTypes...), pick(random, sampleTypes...)))
	}
	if c.largeValues {
		t.types = append(t.types, largeType)
	}
	return t
}

const largeType = "varchar(max)"

func (t *table) definition() string {
	columns := t.key + ", n int"
	for i, each := range t.types {
		columns += fmt.Sprintf(", c%d %s", i, each)
	}
	return fmt.Sprintf("CREATE TABLE %s (%s)", t.name, columns)
}

func (t *table) clone() *table {
	return &table{t.name, t.key, slices.Clone(t.types), maps.Clone(t.rows), maps.Clone(t.copies), t.versions, slices.Clone(t.instances)}
}

// edit is the values that a statement sets, as JSON and as T-SQL.
type edit struct {
	values          row
	names, literals []string
}

func (e *edit) set(name string, value []byte, literal string) {
	e.values[name], e.names, e.literals = value, append(e.names, name), append(e.literals, literal)
}

func (e *edit) setInt(name string, n int) { e.set(name, []byte(strconv.Itoa(n)), strconv.Itoa(n)) }

func (e *edit) setText(name, text string) {
	e.set(name, []byte(`"`+text+`"`), "N'"+text+"'")
}

func (e *edit) assignments() string {
	pairs := make([]string, len(e.names))
	for i, name := range e.names {
		pairs[i] = name + " = " + e.literals[i]
	}
	return strings.Join(pairs, ", ")
}

func (e *edit) appliedTo(before row) row {
	after := maps.Clone(before)
	maps.Copy(after, e.values)
	return after
}

// newEdit sets n, and each other column with a chance of one in `oneIn`.
func (t *table) newEdit(random *rand.Rand, n, oneIn int) *edit {
	const largeSize = 300_000
	e := &edit{values: row{}}
	e.setInt("n", n)
	for i, each := range t.types {
		switch name := fmt.Sprint("c", i); {
		case random.IntN(oneIn) > 0:
		case each == largeType:
			letter := pick(random, "x", "y")
			e.set(name, []byte(`"`+strings.Repeat(letter, largeSize)+`"`), fmt.Sprintf("REPLICATE(CAST('%s' AS varchar(max)), %d)", letter, largeSize))
		case random.IntN(4) == 0:
			e.set(name, []byte("null"), "NULL")
		case samples[each] != nil:
			value := pick(random, samples[each]...)
			e.set(name, []byte(value.inMessage), value.literal)
		case each == "int":
			e.setInt(name, random.IntN(3))
		default:
			e.setText(name, pick(random, "", "a", "caffè"))
		}
	}
	return e
}

// statement returns a random one, numbered n. It may change nothing.
func (t *table) statement(random *rand.Rand, n int) (text string, changes []change) {
	low := random.IntN(24)
	high := low + pick(random, 0, 0, 2, 8)
	switch kind := random.IntN(10); {
	case kind < 4:
		return t.insert(random, n, low, high)
	case kind < 7:
		return t.update(t.newEdit(random, n, 3), low, high)
	case kind < 9:
		return t.delete(low, high)
	case t.key == textKey:
		return t.respell(t.newEdit(random, n, 3), low)
	case t.key == noKey:
		return "", nil
	}
	return t.shift(t.newEdit(random, n, 3), low, pick(random, 1, -1))
}

func (t *table) insert(random *rand.Rand, n, low, high int) (text string, changes []change) {
	for number := low; number <= high; number++ {
		if t.rows[number] != nil {
			continue
		}
		e := t.newEdit(random, n, 1)
		if t.key == textKey {
			e.setText("id", fmt.Sprintf("k%02d", number))
		} else {
			e.setInt("id", number)
		}
		if t.key == compositeKey {
			e.setInt("part", 7)
		}
		if t.key == noKey {
			t.copies[number] = pick(random, 1, 1, 2, 3)
		}
		values := slices.Repeat([]string{"(" + strings.Join(e.literals, ", ") + ")"}, t.count(number))
		text += fmt.Sprintf("INSERT %s (%s) VALUES %s; ", t.name, strings.Join(e.names, ", "), strings.Join(values, ", "))
		t.rows[number], changes = e.values, append(changes, t.forEachCopy(number, change{after: e.values})...)
	}
	return text, changes
}

func (t *table) count(number int) int { return max(1, t.copies[number]) }

func (t *table) forEachCopy(number int, c change) []change {
	return slices.Repeat([]change{c}, t.count(number))
}

// between returns the numbers of the rows in a range, and the condition for them.
func (t *table) between(low, high int) (numbers []int, condition string) {
	numbers = slices.DeleteFunc(slices.Sorted(maps.Keys(t.rows)), func(number int) bool { return number < low || number > high })
	if t.key == textKey {
		return numbers, fmt.Sprintf("id BETWEEN 'k%02d' AND 'k%02d'", low, high)
	}
	return numbers, fmt.Sprintf("id BETWEEN %d AND %d", low, high)
}

func (t *table) update(e *edit, low, high int) (text string, changes []change) {
	numbers, condition := t.between(low, high)
	for _, number := range numbers {
		before := t.rows[number]
		t.rows[number] = e.appliedTo(before)
		changes = append(changes, t.forEachCopy(number, change{before: before, after: t.rows[number]})...)
	}
	return fmt.Sprintf("UPDATE %s SET %s WHERE %s; ", t.name, e.assignments(), condition), changes
}

func (t *table) delete(low, high int) (text string, changes []change) {
	numbers, condition := t.between(low, high)
	for _, number := range numbers {
		changes = append(changes, t.forEachCopy(number, change{before: t.rows[number]})...)
		delete(t.rows, number)
	}
	return fmt.Sprintf("DELETE %s WHERE %s; ", t.name, condition), changes
}

// respell gives a key its letter in the other case: to a consumer, a delete and an insert.
func (t *table) respell(e *edit, number int) (text string, changes []change) {
	letter := "K"
	if strings.Contains(t.rows[number].id(), letter) {
		letter = "k"
	}
	e.setText("id", fmt.Sprintf("%s%02d", letter, number))
	text, changes = t.update(e, number, number)
	return text, asDeletesThenInserts(changes)
}

// shift moves every key on one side of `from` by one, so that most take a neighbour's place.
func (t *table) shift(e *edit, from, by int) (text string, changes []change) {
	const far = 1000
	numbers, condition := t.between(min(from, by*far), max(from, by*far))
	moved := map[int]row{}
	for _, number := range numbers {
		after := e.appliedTo(t.rows[number])
		after["id"] = []byte(strconv.Itoa(number + by))
		moved[number+by], changes = after, append(changes, change{before: t.rows[number], after: after})
		delete(t.rows, number)
	}
	maps.Copy(t.rows, moved)
	return fmt.Sprintf("UPDATE %s SET id = id + (%d), %s WHERE %s; ", t.name, by, e.assignments(), condition), asDeletesThenInserts(changes)
}

func asDeletesThenInserts(updates []change) []change {
	var deletes, inserts []change
	for _, c := range updates {
		deletes, inserts = append(deletes, change{before: c.before}), append(inserts, change{after: c.after})
	}
	return append(deletes, inserts...)
}
