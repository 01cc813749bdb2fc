package format

import "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"

// flatRow is the format that has the row alone. The rest is in the metadata.
type flatRow struct{ options Options }

func (f flatRow) codec(t change.Type) codec { return plainCodec(t, f.options.MaxValueBytes) }

func (f flatRow) splitsUpdates() bool { return f.options.OldRows }

func (flatRow) quote(name string) []byte { return appendString(nil, name) }

func (flatRow) appendChange(dst []byte, t *Table, c *Change, _ []byte) ([]byte, error) {
	if c.after == nil {
		return t.appendBefore(dst, c)
	}
	return t.appendAfter(dst, c)
}
