package engine

import (
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/tds"
)

// textProcedure returns the procedure of that name if it is one that takes T-SQL, or a handle to some. Their arguments go by position.
func (s *Session) textProcedure(name string) func([]tds.Argument) {
	switch name {
	case "sp_executesql":
		return s.executeSQL
	case "sp_prepare":
		return func(arguments []tds.Argument) { s.prepare(arguments) }
	case "sp_prepexec":
		return func(arguments []tds.Argument) {
			key := s.prepare(arguments)
			s.runBatch(key.text, key.parameters, arguments[3:])
		}
	case "sp_execute":
		return func(arguments []tds.Argument) {
			key := s.prepared[s.handleIn(arguments)]
			s.runBatch(key.text, key.parameters, arguments[1:])
		}
	case "sp_unprepare":
		return func(arguments []tds.Argument) { delete(s.prepared, s.handleIn(arguments)) }
	}
	return nil
}

// prepare takes a place for the handle, the parameters' declarations and the text.
func (s *Session) prepare(arguments []tds.Argument) batchKey {
	if len(arguments) < 3 || !arguments[0].Output {
		panic(sqlerr.Statement(214, "Procedure expects parameter '@handle' of type 'int'.").Level(16, 2))
	}
	key := batchKey{text: textOf(arguments[2].Value), parameters: textOf(arguments[1].Value)}
	if s.prepared == nil {
		s.prepared = map[int64]batchKey{}
	}
	s.lastHandle++
	s.prepared[s.lastHandle] = key
	arguments[0].Type, arguments[0].Value = intType, intValue(int(s.lastHandle))
	return key
}

func (s *Session) handleIn(arguments []tds.Argument) int64 {
	if len(arguments) == 0 || arguments[0].Type.Kind != intType.Kind {
		panic(sqlerr.Statement(214, "Procedure expects parameter '@handle' of type 'int'.").Level(16, 2))
	}
	handle := arguments[0].Value.Int()
	if _, known := s.prepared[handle]; !known {
		panic(sqlerr.Statement(8179, "Could not find prepared statement with handle %d.", handle))
	}
	return handle
}
