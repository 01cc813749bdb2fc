package verify

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// findings are the differences in one table. There may be too many for memory.
type findings struct {
	counts Counts
	list   sorter
	// unproven counts the undecided rows that wait for capture, and behind those that wait for the reader.
	unproven, behind int64
	// deleteErr is why the pipeline would refuse the delete of an extra key, if it would.
	deleteErr error
}

// finding is a Difference with what Repair takes to mend it.
type finding struct {
	Difference
	Names []string `json:"names,omitempty"`
}

func (f *findings) add(id rowID, found finding) error {
	switch found.Kind {
	case Missing:
		f.counts.Missing++
	case Extra:
		f.counts.Extra++
	case Different:
		f.counts.Different++
	case Undecided:
		f.counts.Undecided++
	}
	raw, err := json.Marshal(found)
	if err != nil {
		return err
	}
	return f.list.add(id, raw)
}

func (f *findings) each(visit func(rowID, finding) error) error {
	return merge([]*sorter{&f.list}, func(_ int, id rowID, raw []byte) error {
		var found finding
		if err := json.Unmarshal(raw, &found); err != nil {
			return err
		}
		return visit(id, found)
	})
}

// addAll takes over the differences of another pass.
func (f *findings) addAll(other *findings) error {
	f.unproven, f.behind = f.unproven+other.unproven, f.behind+other.behind
	return other.each(f.add)
}

func (f *findings) reset() {
	f.list.reset()
	*f = findings{}
}

// judgement is the outcome of going through the records of one pass.
type judgement struct {
	findings
	// rows counts those that the copy should have.
	rows int64
	// again has the rows that another pass must count, and unsure is their number.
	again  sorter
	unsure int64
}

func (j *judgement) reset() {
	j.findings.reset()
	j.again.reset()
	j.rows, j.unsure = 0, 0
}

// judge goes through the records of one pass, row by row.
type judge struct {
	digester *digester
	// named are the columns of the source's key, or of its rows' identity.
	named []string
	// focused restricts it to the rows that have a record fromFocus. isLast tells that no pass follows.
	focused, isLast bool
	// hidesRows tells that the scan may have left rows out.
	hidesRows bool

	keyed   keyedRow
	counted countedRow
	into    *judgement
}

func (j *judge) run(records *[origins]sorter, at moment, into *judgement) error {
	into.reset()
	j.keyed, j.counted, j.into = keyedRow{at: at}, countedRow{at: at, seed: maphash.MakeSeed()}, into
	sorters := make([]*sorter, origins)
	for i := range records {
		sorters[i] = &records[i]
	}
	var current rowID
	var r record
	started, wanted := false, false
	err := merge(sorters, func(from int, id rowID, raw []byte) error {
		if !started || id != current {
			if err := j.finish(current, wanted); err != nil {
				return err
			}
			current, started, wanted = id, true, !j.focused || origin(from) == fromFocus
		}
		switch r.parse(raw); {
		case !wanted:
		case j.digester.keyless:
			j.counted.see(origin(from), &r)
		default:
			j.keyed.see(origin(from), &r)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return j.finish(current, wanted)
}

// finish judges a row whose records have all been seen.
func (j *judge) finish(id rowID, wanted bool) error {
	if !wanted {
		return nil
	}
	defer j.keyed.reset()
	defer j.counted.reset()
	o, describe := j.keyed.judge(), j.describeKeyed
	if j.digester.keyless {
		o, describe = j.counted.judge(), j.describeCounted
	}
	j.into.rows += o.expected
	switch {
	case o.verdict == equal:
		return nil
	case o.verdict == unsure && (!j.isLast || o.fits):
		again := record{}
		if o.fits {
			again.flags = agreed
		}
		j.into.unsure++
		return j.into.again.add(id, again.appendTo(nil))
	}

	found := describe(o)
	if j.digester.keyless {
		found.Row = fmt.Sprintf("%016x", id.high)
	}
	switch {
	case o.verdict == behind:
		j.into.behind++
	case o.verdict == unsure, o.verdict == extra && j.hidesRows:
	case !o.proven:
		j.into.unproven++
	default:
		found.Kind = [...]Kind{missing: Missing, extra: Extra, different: Different}[o.verdict]
	}
	return j.into.add(id, found)
}

func (j *judge) describeKeyed(o outcome) finding {
	k, d := &j.keyed, j.digester
	found := finding{Difference: Difference{Kind: Undecided}}
	var name string
	switch {
	case k.wasRead:
		name = string(k.read.name)
	case k.hasChanged:
		name = string(k.changed.name)
	}
	if name == "" && k.copies > 0 {
		name = d.sourceName(&k.stored, j.named)
	}
	if name != "" {
		found.Names = []string{name}
	} else if k.copies > 0 {
		name = d.storedName(&k.stored)
	}
	found.Key = json.RawMessage(name)
	if o.verdict != different {
		return found
	}

	expected, stored := k.expected().valuesByColumn(), k.stored.valuesByColumn()
	for i := range k.expected().differing(&k.stored) {
		column := d.copy.Columns()[i].Name
		found.Columns = append(found.Columns, column)
		if d.showValues {
			found.Values = append(found.Values, Values{Column: column, Source: textOf(expected[i]), Copy: textOf(stored[i])})
		}
	}
	return found
}

func textOf(value change.Value) *string {
	if !value.IsSet() {
		return nil
	}
	return new(value.String())
}

func (j *judge) describeCounted(o outcome) finding {
	c, d := &j.counted, j.digester
	found := finding{Difference: Difference{Kind: Undecided, Copies: &Copies{Source: o.expected, Copy: o.stored}}}
	for i := range c.stored {
		stored := &c.stored[i]
		if !slices.ContainsFunc(c.source, func(r record) bool { return string(r.sums) == string(stored.sums) }) {
			found.Names = append(found.Names, d.sourceName(stored, j.named))
		}
	}
	for i := range c.source {
		found.Names = append(found.Names, string(c.source[i].name))
	}
	found.Names = slices.DeleteFunc(unique(found.Names), func(name string) bool { return name == "" })

	if d.showValues {
		found.Key = json.RawMessage(d.storedName(&slices.Concat(c.stored, c.source)[0]))
	}
	if o.verdict == different {
		found.Columns = j.differingVariants()
	}
	return found
}

// differingVariants names the columns outside the id in which some stored copy is not like some copy of the source's.
func (j *judge) differingVariants() (names []string) {
	at := 0
	for i, role := range j.digester.roles {
		if role != compared {
			continue
		}
		first := j.counted.source[0].sum(at)
		if slices.ContainsFunc(slices.Concat(j.counted.source, j.counted.stored), func(r record) bool { return r.sum(at) != first }) {
			names = append(names, j.digester.copy.Columns()[i].Name)
		}
		at++
	}
	return names
}

// unique keeps the first of equal texts.
func unique(texts []string) (kept []string) {
	for _, text := range texts {
		if !slices.Contains(kept, text) {
			kept = append(kept, text)
		}
	}
	return kept
}

// byKey puts 9 before 10, which is near enough to what people expect of most keys.
func byKey(a, b Difference) int {
	return cmp.Or(cmp.Compare(len(a.Key), len(b.Key)), slices.Compare(a.Key, b.Key))
}
