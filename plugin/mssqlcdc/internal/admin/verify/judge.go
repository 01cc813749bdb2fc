package verify

import (
	"hash/maphash"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/lsn"
)

// origin is where a record comes from. One row's records are seen in this order.
type origin int

const (
	// fromFocus marks a row that an earlier pass has left to this one.
	fromFocus origin = iota
	fromCopy
	fromScan
	// fromHistory is a change that both the scan and the copy are known to have had.
	fromHistory
	fromChanges
	origins
)

// moment places a scan of the source, and a state of the copy, among the changes.
type moment struct {
	// scanned is the newest commit that the scan is sure to have seen.
	scanned lsn.LSN
	// applied is the position up to which the copy has every change, and due that up to which it must, to be compared. It may have more.
	applied, due lsn.Position
	// captured tells that every change which the scan can have seen is at or below due.
	captured bool
}

// verdict is what one row's records come to.
type verdict int

const (
	equal verdict = iota
	missing
	extra
	different
	// behind is for a row whose changes have not all reached the copy.
	behind
	// unsure is for a row without a key that changed while it was counted, in a way that more than one count fits.
	unsure
)

// outcome is a verdict with what it rests on.
type outcome struct {
	verdict verdict
	// proven tells that no change which is still to be captured can explain a difference.
	proven bool
	// fits tells of an unsure row that the scan saw as many copies as the copy had at some time.
	fits bool
	// expected and stored count the row's copies.
	expected, stored int64
}

// keyedRow judges one key from its records.
//
// The copy is right if it has the row as the last change that is due left it or, where there is no such change, as the scan
// saw it. Since the copy may be ahead, the row of any later change is right too. Nothing is read twice, however often the row changes.
type keyedRow struct {
	at moment
	// stored is the copy's row, read the scan's, and changed that of the last change that is due.
	stored, read, changed        record
	copies                       int64
	wasRead, hasChanged, isFresh bool
	matchesRead, matchesChange   bool
	matchesLater, isBehind       bool
}

func (k *keyedRow) reset() {
	*k = keyedRow{at: k.at, stored: k.stored, read: k.read, changed: k.changed}
}

func (k *keyedRow) matches(expected *record) bool {
	if expected.is(removes) || k.copies == 0 {
		return expected.is(removes) && k.copies == 0
	}
	return isSame(expected, &k.stored)
}

func isSame(expected, stored *record) bool {
	for range expected.differing(stored) {
		return false
	}
	return true
}

func (k *keyedRow) see(from origin, r *record) {
	switch {
	case from == fromCopy:
		k.stored.set(r)
		k.copies++
	case from == fromScan:
		// A chunk that met a lock is read again, so a key can come twice.
		k.read.set(r)
		k.wasRead, k.matchesRead = true, k.matchesRead || k.matches(r)
	case from == fromHistory:
		k.changed.set(r)
		k.hasChanged = true
	case k.at.due.Less(r.position):
		k.matchesLater = k.matchesLater || k.matches(r)
	default:
		k.changed.set(r)
		k.hasChanged, k.isFresh, k.matchesChange, k.isBehind = true, true, k.matches(r), k.at.applied.Less(r.position)
	}
}

// expected returns the row that the copy should have, or nil.
func (k *keyedRow) expected() *record {
	switch {
	case k.isFresh && !k.changed.is(removes):
		return &k.changed
	case !k.isFresh && k.wasRead:
		return &k.read
	}
	return nil
}

func (k *keyedRow) judge() outcome {
	o := outcome{stored: k.copies, proven: k.at.captured || k.isAtRest()}
	if k.expected() != nil {
		o.expected = 1
	}
	matches := k.matchesChange
	if !k.isFresh {
		matches = k.matchesRead || !k.wasRead && k.copies == 0
	}
	switch {
	case k.copies > 1:
		o.verdict, o.proven = extra, true
	case matches, k.matchesLater:
	case k.isBehind:
		o.verdict = behind
	case k.copies == 0:
		o.verdict = missing
	case o.expected == 0:
		o.verdict = extra
	default:
		o.verdict = different
	}
	return o
}

// isAtRest reports whether it shows, with no word on how far capture has got, that no change to the row is on its way:
// the source has it as its last captured change left it, or never had a row that someone else put into the copy.
func (k *keyedRow) isAtRest() bool {
	switch {
	case !k.hasChanged:
		return !k.wasRead && k.copies > 0 && k.stored.is(foreign)
	case k.changed.is(removes):
		return !k.wasRead
	}
	return k.wasRead && isSame(&k.read, &k.changed)
}

// maxVariants bounds the names that are kept for equal rows which differ before a mapping, or in a column that is not part of the id.
const maxVariants = 16

// countedRow judges the copies of one row of a table without a key.
//
// The copy's count, less the changes that it has applied, is what the source must have had when the scan began. The scan has
// seen that many, plus some of those inserted meanwhile, less some of those deleted. With no such change that is exact.
type countedRow struct {
	at   moment
	seed maphash.Seed
	tally
	// source and stored have a record of each variant.
	source, stored variants
}

type tally struct {
	copies, read int64
	// storedSums and readSums add up the columns that are not part of the id.
	storedSums, readSums uint64
	// applied is what the copy has had of the changes since the scan began. running is what all of those come to, and lowest its least.
	applied, running, lowest int64
	// These are for the changes that the scan may or may not have seen. least and most are the extremes of running.
	inserted, deleted, least, most int64

	hasChanged, isBehind, hasForeign bool
	// disagreed tells that the count of an earlier pass did not fit.
	disagreed bool
}

// variants are records with different names or sums.
type variants []record

func (v *variants) add(r *record) {
	for i := range *v {
		if known := &(*v)[i]; string(known.name) == string(r.name) && string(known.sums) == string(r.sums) {
			return
		}
	}
	if len(*v) == maxVariants {
		return
	}
	if len(*v) == cap(*v) {
		*v = append(*v, record{})
	} else {
		*v = (*v)[:len(*v)+1]
	}
	(*v)[len(*v)-1].set(r)
}

func (c *countedRow) reset() { c.tally, c.source, c.stored = tally{}, c.source[:0], c.stored[:0] }

func (c *countedRow) see(from origin, r *record) {
	switch from {
	case fromFocus:
		c.disagreed = !r.is(agreed)
	case fromCopy:
		c.copies, c.storedSums, c.hasForeign = c.copies+1, c.storedSums+maphash.Bytes(c.seed, r.sums), c.hasForeign || r.is(foreign)
		c.stored.add(r)
	case fromScan:
		c.read, c.readSums = c.read+1, c.readSums+maphash.Bytes(c.seed, r.sums)
		c.source.add(r)
	default:
		c.seeChange(r)
	}
}

func (c *countedRow) seeChange(r *record) {
	isApplied := !c.at.applied.Less(r.position)
	c.isBehind = c.isBehind || !isApplied && !c.at.due.Less(r.position)
	if len(c.source) == 0 {
		c.source.add(r)
	}
	if !c.at.scanned.Less(r.position.LSN) {
		return
	}
	step := int64(1)
	if r.is(removes) {
		step = -1
	}
	if isApplied {
		c.applied += step
	}
	c.hasChanged, c.running = true, c.running+step
	c.lowest = min(c.lowest, c.running)
	if r.is(afterScan) {
		return
	}
	c.inserted, c.deleted = c.inserted+max(step, 0), c.deleted+max(-step, 0)
	c.least, c.most = min(c.least, c.running), max(c.most, c.running)
}

func (c *countedRow) judge() outcome {
	// began is what the source had when the scan began, if the copy is right. It is known to lie from fewest to most.
	began, fewest, most := c.copies-c.applied, max(c.read-c.inserted, -c.lowest), c.read+c.deleted
	o := outcome{stored: c.copies, expected: max(0, min(max(began, fewest), most)+c.applied), proven: c.at.captured}
	switch {
	case c.isBehind:
		o.verdict = behind
	case began < fewest:
		o.verdict = missing
	case began > most:
		o.verdict, o.proven = extra, o.proven || c.hasForeign
	case fewest < most:
		o.verdict, o.fits = unsure, !c.disagreed && began+c.least <= c.read && c.read <= began+c.most
	case !c.hasChanged && c.storedSums != c.readSums:
		o.verdict = different
	}
	return o
}
