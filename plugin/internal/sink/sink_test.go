package sink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

var orders = &change.Table{Schema: "dbo", Name: "Orders"}

func TestErrorOpensWithTheTableOnce(t *testing.T) {
	require.EqualError(t, Refuse(orders, "01", errors.New("dbo.Orders: too long")), "dbo.Orders at 01: too long")
	require.EqualError(t, Fail(orders, "", io.EOF), "dbo.Orders: EOF")
	require.EqualError(t, Fail(nil, "", io.EOF), "EOF")
	assert.ErrorIs(t, Fail(nil, "", io.EOF), io.EOF)
}

func TestRefusalIsFoundInsideARejection(t *testing.T) {
	batch := service.MessageBatch{service.NewMessage(nil), service.NewMessage(nil), service.NewMessage(nil)}
	err := RejectFrom(batch, 1, fmt.Errorf("wrapped: %w", Refuse(orders, "01", io.EOF)))
	assert.Equal(t, link.Refusal{Table: link.Table{Schema: "dbo", Name: "Orders"}, Position: "01", Reason: "EOF", Lasting: true}, RefusalOf(err))
	var rejection *service.BatchError
	require.ErrorAs(t, err, &rejection)
	assert.Equal(t, 2, rejection.IndexedErrors())
	assert.Equal(t, link.Refusal{Reason: "EOF"}, RefusalOf(io.EOF))
}

func TestLocateTakesNoValueForAPosition(t *testing.T) {
	position := strings.Repeat("0A", 27)
	for text, want := range map[string]string{position: position, "manager": ""} {
		message := service.NewMessage(fmt.Appendf(nil, `{"position":%q}`, text))
		message.MetaSet(change.MetaTableInfo, `{"schema":"dbo","name":"Orders"}`)
		message.SetError(io.EOF)
		table, got := Locate(message)
		assert.Equal(t, "dbo.Orders", table.String())
		assert.Equal(t, want, got)
	}
}

type toldInput struct {
	link.Input
	told []string
}

func (i *toldInput) Block(name string, refusal link.Refusal) {
	i.told = append(i.told, name+": "+refusal.Reason)
}

func (i *toldInput) Unblock(name string) { i.told = append(i.told, name+" works") }

type failingOutput struct{ connectErr, writeErr error }

func (o *failingOutput) Connect(context.Context) error                          { return o.connectErr }
func (o *failingOutput) WriteBatch(context.Context, service.MessageBatch) error { return o.writeErr }
func (o *failingOutput) Close(context.Context) error                            { return nil }

func messageFrom(t *testing.T, input link.Input) *service.Message {
	return service.NewMessage(nil).WithContext(link.WithInput(t.Context(), input))
}

func TestEachInputOfABatchIsToldOnce(t *testing.T) {
	a, b, inner := &toldInput{}, &toldInput{}, &failingOutput{writeErr: io.EOF}
	output := Reporting("out", inner, service.MockResources().Logger())
	batch := service.MessageBatch{service.NewMessage(nil), messageFrom(t, a), messageFrom(t, b), messageFrom(t, a)}

	stopped, stop := context.WithCancel(t.Context())
	stop()
	require.ErrorIs(t, output.WriteBatch(stopped, batch), io.EOF)
	require.ErrorIs(t, output.WriteBatch(t.Context(), batch), io.EOF)
	inner.writeErr = nil
	require.NoError(t, output.WriteBatch(t.Context(), batch[:2]))
	assert.Equal(t, []string{"out: EOF", "out works"}, a.told)
	assert.Equal(t, []string{"out: EOF"}, b.told)
}

func TestLastingRefusalToConnectReachesTheInput(t *testing.T) {
	input, inner := &toldInput{}, &failingOutput{connectErr: io.EOF}
	output := Reporting("out", inner, service.MockResources().Logger())
	require.ErrorIs(t, output.Connect(t.Context()), io.EOF)

	inner.connectErr = Refuse(nil, "", errors.New("wrong password"))
	require.NoError(t, output.Connect(t.Context()))
	batch := service.MessageBatch{messageFrom(t, input)}
	require.Error(t, output.WriteBatch(t.Context(), batch))
	inner.connectErr = nil
	require.NoError(t, output.WriteBatch(t.Context(), batch))
	assert.Equal(t, []string{"out: wrong password", "out works"}, input.told)
}

// limitedOutput takes two messages of each batch.
type limitedOutput struct {
	failingOutput
	written int
}

func (o *limitedOutput) WriteBatch(_ context.Context, batch service.MessageBatch) error {
	o.written += min(2, len(batch))
	if len(batch) > 2 {
		return RejectFrom(batch, 2, io.EOF)
	}
	return nil
}

func TestBatchThatComesBackGoesOnWhereItFailed(t *testing.T) {
	batchOf := func(origins ...string) (batch service.MessageBatch) {
		for _, origin := range origins {
			message := service.NewMessage([]byte("{}"))
			message.MetaSet(link.MetaOrigin, origin)
			batch = append(batch, message)
		}
		return batch
	}
	inner := &limitedOutput{}
	output := Reporting("out", inner, service.MockResources().Logger())
	rejected := func(origins ...string) int {
		var rejection *service.BatchError
		require.ErrorAs(t, output.WriteBatch(t.Context(), batchOf(origins...)), &rejection)
		return rejection.IndexedErrors()
	}
	assert.Equal(t, 3, rejected("1", "2", "3", "4", "5"))
	assert.Equal(t, 1, rejected("1", "2", "3", "4", "5"))
	require.NoError(t, output.WriteBatch(t.Context(), batchOf("1", "2", "3")))
	require.NoError(t, output.WriteBatch(t.Context(), batchOf("4", "5")))
	assert.Equal(t, 5, inner.written)

	assert.Equal(t, 1, rejected("1", "2", "3"))
	assert.Equal(t, 1, rejected("4", "5", "6"), "equal bodies of other changes")
	assert.Equal(t, 3, rejected("7", "7", "7", "7", "7"))
	assert.Equal(t, 1, rejected("7", "7", "7", "7", "7"), "equal parts of one change")
	assert.Equal(t, 1, rejected("", "", ""))
	assert.Equal(t, 1, rejected("", "", ""), "nothing says that these are the same changes")
}

func TestRedaction(t *testing.T) {
	assert.Equal(t, `invalid input: "…".`, WithoutQuoted("invalid input: «a\n\"b\" c».")) // a value may hold quotes itself
	assert.Equal(t, "… … … x", Secrets{"", "p w", "p w/2"}.Hide("p w/2 p+w p%20w%2F2 x"))
	hidden := Secrets{"EO"}.HideIn(io.EOF)
	require.EqualError(t, hidden, "…F")
	require.ErrorIs(t, hidden, io.EOF)
	require.NoError(t, Secrets{"x"}.HideIn(nil))
	for address, want := range map[string]bool{"pg://u:p@w@host/db": true, "pg://u:p/w@host": true, "pg://u:p@host/db?user=a@b": false} {
		assert.Equal(t, want, HasStrayAt(address), address)
	}
}
