package sink

import (
	"errors"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// KeyMasks remembers, for one table, whether any new row's key has differed from its key object, and whether any has not.
type KeyMasks struct{ masked, unmasked bool }

// Check catches a mapping that masks the key in new rows but not in old ones, whose deletes would silently find nothing.
func (m *KeyMasks) Check(op change.Op, masked bool) error {
	if op != change.Delete {
		m.masked, m.unmasked = m.masked || masked, m.unmasked || !masked
	} else if m.masked != m.unmasked && masked != m.masked {
		return errors.New("the mapping changes the key of a delete differently from that of other rows; change it alike in key, before and after")
	}
	return nil
}
