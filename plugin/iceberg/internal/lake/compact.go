package lake

import (
	"cmp"
	"context"
	"slices"
)

// Files of like size are merged, so a row is written again only a few times on its way into a full file.
const (
	targetFileSize = 64 << 20
	// mostRewrittenRows bounds the time of one compaction, as targetFileSize does for wide rows.
	mostRewrittenRows = 2 << 20
	// fullRows makes a file of narrow rows count as full, since merging would not bring it to the size.
	fullRows = mostRewrittenRows / 4
)

// tierLimits are the sizes below which a file is tiny, small and medium. Any larger is full.
var tierLimits = [...]int64{256 << 10, 2 << 20, 16 << 20}

// Pace says how much upkeep can wait.
type Pace struct {
	// crowd has, for each tier, the number of files that are merged. With 0 none are.
	crowd [len(tierLimits)]int
	// deletedShare is that of a file's rows from which it is written again without them.
	deletedShare float64
	// slack is how many snapshots must be due before a commit is spent on expiring them.
	slack int
}

var (
	// Idle is for a time when no batch waits.
	Idle = Pace{[...]int{8, 8, 8}, 0.2, 1}
	// Busy does what cannot wait if batches never stop.
	Busy = Pace{[...]int{8, 16, 32}, 0.5, 8}
	// Loading leaves a snapshot's files until it has ended, and those that it is about to replace.
	Loading = Pace{[...]int{16, 0, 0}, 1, 8}
)

// crowded returns the files of the first tier that has enough of them.
func (p Pace) crowded(files []*file) []*file {
	var tiers [len(tierLimits)][]*file
	for _, f := range files {
		tier := slices.IndexFunc(tierLimits[:], func(limit int64) bool { return f.liveSize() < limit })
		if tier >= 0 && f.liveRows() < fullRows {
			tiers[tier] = append(tiers[tier], f)
		}
	}
	for tier, members := range tiers {
		if p.crowd[tier] > 0 && len(members) >= p.crowd[tier] {
			return members
		}
	}
	return nil
}

// dueData returns the data files for one compaction, oldest first, which keeps the order of their rows.
func (p Pace) dueData(all *files) []*file {
	due := p.crowded(all.data)
	for _, f := range all.data {
		if float64(f.deletedRows) >= p.deletedShare*float64(f.rows) && !slices.Contains(due, f) {
			due = append(due, f)
		}
	}
	return firstGroup(due)
}

func firstGroup(due []*file) []*file {
	var size, rows int64
	for i, f := range due {
		size, rows = size+f.liveSize(), rows+f.liveRows()
		if i > 0 && (size > targetFileSize || rows > mostRewrittenRows) {
			due = due[:i]
			break
		}
	}
	slices.SortStableFunc(due, func(a, b *file) int { return cmp.Compare(a.entry.SequenceNum(), b.entry.SequenceNum()) })
	return due
}

// dueDeletes takes no notice of the pace, since each delete file costs every reader of every data file.
func dueDeletes(all *files) []*file { return firstGroup(Idle.crowded(all.deletes)) }

func (t *Table) needsCompaction(pace Pace) bool {
	return t.files != nil && len(pace.dueData(t.files))+len(dueDeletes(t.files)) > 0
}

// compact makes one commit, if any is due. The note is carried over.
func (t *Table) compact(ctx context.Context, pace Pace, note []byte) error {
	c, err := t.Begin(ctx)
	if err != nil || !t.needsCompaction(pace) {
		return err
	}
	c.keepsRows = true
	if due := pace.dueData(t.files); len(due) > 0 {
		if err := c.rewrite(ctx, due, c.columns); err != nil {
			return err
		}
	}
	byPath := t.files.dataByPath()
	for _, f := range dueDeletes(t.files) {
		c.dropped[f] = true
		if !c.hasTarget(f) {
			continue
		}
		named, err := t.readDeletes(ctx, f, byPath)
		if err != nil {
			return err
		}
		for target, rows := range named {
			c.removed[target] = append(c.removed[target], rows...)
		}
	}
	return c.Commit(ctx, note)
}
