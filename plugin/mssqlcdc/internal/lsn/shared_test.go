package lsn

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

func TestOutputsTellANetPositionByItsText(t *testing.T) {
	assert.True(t, sink.IsShared(string(Net(Last, 2).Append(nil, 7))))
	assert.False(t, sink.IsShared(string(Position{LSN: Last, Seq: Last, Command: 3, Step: 2}.Append(nil, 7))))
}
