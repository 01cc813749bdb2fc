package mssqlcdc

import (
	"errors"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/format"
)

// insertsIn returns an insert in each of the commits.
func insertsIn(t *testing.T, commits ...*format.Commit) (messages []format.Message) {
	source, _, _ := everyType()
	table, err := format.NewTable(source, 0, format.Options{Stream: change.Stream{Format: change.Envelope}})
	require.NoError(t, err)
	for _, commit := range commits {
		messages = append(messages, format.Message{Table: table, Commit: commit, Op: change.Insert, Body: []byte("{}")})
	}
	return messages
}

func TestFailedNamesOnlyTheAttemptsOwnMessages(t *testing.T) {
	var m metadata
	messages := insertsIn(t, nil, nil, nil, nil)
	ours, other := m.attach(t.Context(), messages), m.attach(t.Context(), messages)

	// Processors have reordered, doubled and mixed them.
	reshaped := service.MessageBatch{ours.batch[3].Copy(), other.batch[0], ours.batch[1], ours.batch[1].Copy(), ours.batch[2]}
	err := service.NewBatchError(reshaped, errors.New("refused"))
	assert.Empty(t, ours.Failed(err))
	for i := range 4 {
		err = err.Failed(i, errors.New("refused"))
	}
	assert.Equal(t, []int{1, 3}, ours.Failed(err))
	assert.Equal(t, []int{0}, other.Failed(err))
}

func TestEachMessageHasTheMetadataOfItsCommit(t *testing.T) {
	first := &format.Commit{LSNText: "0x01", TimeText: "noon"}
	batch := new(metadata).attach(t.Context(), insertsIn(t, first, first, &format.Commit{LSNText: "0x02"}, nil, first)).batch
	batch[0].MetaSet(change.MetaLSN, "changed")

	var got []string
	for _, message := range batch {
		lsn, _ := message.MetaGet(change.MetaLSN)
		committed, _ := message.MetaGet(change.MetaCommitTime)
		got = append(got, lsn+" "+committed)
	}
	assert.Equal(t, []string{"changed noon", "0x01 noon", "0x02 ", " ", "0x01 noon"}, got)
}

func TestAllocationsOfAMessage(t *testing.T) {
	const count = 1000
	var m metadata
	messages := insertsIn(t, make([]*format.Commit, count)...)
	assert.Less(t, testing.AllocsPerRun(5, func() { m.attach(t.Context(), messages) })/count, 4.1)
}
