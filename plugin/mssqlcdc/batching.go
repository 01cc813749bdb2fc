package mssqlcdc

import (
	"cmp"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/batch"
)

const (
	defaultBatchRows  = 5000
	defaultBatchBytes = 8 << 20
)

// batchSettings is what the config says of batches. What it leaves out is zero or nil.
type batchSettings struct {
	rows, bytes int
	wait        *time.Duration
}

func readBatch(f *conf.Reader) (s batchSettings) {
	if f.Has(fieldBatch, fieldBatchRows) {
		s.rows = f.Int(1, maxBatchRows, fieldBatch, fieldBatchRows)
	}
	if f.Has(fieldBatch, fieldBatchBytes) {
		s.bytes = f.Size(1, maxSize, fieldBatch, fieldBatchBytes)
	}
	if f.Has(fieldBatch, fieldBatchWait) {
		s.wait = new(f.Duration(0, fieldBatch, fieldBatchWait))
	}
	return s
}

// limits takes each from the config, or else from what the output has asked for.
func (s batchSettings) limits(asked link.Gathering) batch.Limits {
	return batch.Limits{
		Rows:  cmp.Or(s.rows, asked.Rows, defaultBatchRows),
		Bytes: cmp.Or(s.bytes, asked.Bytes, defaultBatchBytes),
		Wait:  *cmp.Or(s.wait, &asked.Wait),
	}
}
