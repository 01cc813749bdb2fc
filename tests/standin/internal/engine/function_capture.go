package engine

import (
	"slices"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqltype"
)

var captureFunctions = map[string]builtin{
	"sys.fn_cdc_get_max_lsn": niladic(lsnType, func(s *Session) sqltype.Value { return s.captureAfterScan().maxLSN() }),
	"sys.fn_cdc_get_min_lsn": {1, 1, func(s *Session, args []expr) expr {
		name := args[0].to(sqltype.SysName)
		return expr{typ: lsnType, eval: func() sqltype.Value {
			state := s.captureAfterScan()
			if number, usable := s.usableInstance(textOf(name.eval())); usable {
				return state.minLSN(number)
			}
			return zeroLSN
		}}
	}},
	"sys.fn_cdc_increment_lsn": strict(lsnType, func(_ *Session, args []sqltype.Value) sqltype.Value { return stepLSN(args[0], 1) }, lsnType),
	"sys.fn_cdc_decrement_lsn": strict(lsnType, func(_ *Session, args []sqltype.Value) sqltype.Value { return stepLSN(args[0], -1) }, lsnType),
	"sys.fn_cdc_map_lsn_to_time": strict(datetimeType, func(s *Session, args []sqltype.Value) sqltype.Value {
		return s.enabledCapture().mappingRow(args[0]).At(slotEndTime)
	}, lsnType),
	"sys.fn_cdc_map_time_to_lsn": strict(lsnType, mapTimeToLSN, sqltype.SysName, datetimeType),
	"sys.fn_cdc_get_column_ordinal": strict(intType, func(s *Session, args []sqltype.Value) sqltype.Value {
		if number, usable := s.usableInstance(textOf(args[0])); usable {
			named := func(col column) bool { return s.names().same(col.name, textOf(args[1])) }
			if i := slices.IndexFunc(s.capture.instances[number].captured, named); i >= 0 {
				return intValue(i + 1)
			}
		}
		return sqltype.Null
	}, sqltype.SysName, sqltype.SysName),
	"sys.fn_cdc_is_bit_set": strict(bitType, func(_ *Session, args []sqltype.Value) sqltype.Value {
		i, mask := int(args[0].Int())-1, updateMask(args[1].Bytes())
		return sqltype.FromBool(i >= 0 && i < 8*len(mask) && mask.has(i))
	}, intType, changeColumns[slotMask].typ),
}

func (s *Session) enabledCapture() *captureState {
	if !s.capture.enabled {
		panic(invalidObject(mappingTable.objectName))
	}
	return s.capture
}

func stepLSN(v sqltype.Value, carry int) sqltype.Value {
	wire := []byte(v.Bytes())
	for i := len(wire) - 1; i >= 0; i-- {
		sum := int(wire[i]) + carry
		wire[i], carry = byte(sum), sum>>8
	}
	return sqltype.FromBytes(wire)
}

var timeRelations = map[string]relation{
	"largest less than": less, "largest less than or equal": less | equal,
	"smallest greater than": greater, "smallest greater than or equal": greater | equal,
}

// mapTimeToLSN goes by time and then by LSN. The two orders differ once the clock has been set back.
func mapTimeToLSN(s *Session, args []sqltype.Value) sqltype.Value {
	wanted, order := timeRelations[fold(textOf(args[0]))], datetimeType.Order()
	if wanted == 0 {
		panic(sqlerr.Unmodelled("the relational operator %q", textOf(args[0])))
	}
	var best sqltype.Row
	for row := range s.captureAfterScan().mapping.All() {
		at := row.At(slotEndTime)
		if wanted.accepts(order(at, args[1])) && (best == "" || (order(at, best.At(slotEndTime)) < 0) == (wanted&greater != 0)) {
			best = row
		}
	}
	return best.At(slotStartLSN)
}
