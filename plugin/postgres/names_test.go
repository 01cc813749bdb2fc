package postgres

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

func TestSnakeCase(t *testing.T) {
	for name, want := range map[string]string{
		"OrderID": "order_id", "XMLData": "xml_data", "TagIDs": "tag_ids", "Address2": "address2", "Line2Text": "line2_text", "Order Details": "order_details",
		"order_id": "order_id", "ORDER_ID": "order_id", "Order_Id": "order_id", "_hidden": "_hidden", "CittàÈ": "città_è", "Price ($)": "price", "%": "%", "注文": "注文",
	} {
		assert.Equal(t, want, snakeCase(name), name)
	}
}

func TestNamesInSnakeCase(t *testing.T) {
	s, src := newLinkedRig(t, "names: snake_case"), newSource("OrderLines", intType, intType, nameType, intType)
	src.Schema, src.Key = "Sales", []string{"LineID"}
	src.Columns[0].Name, src.Columns[1].Name, src.Columns[2].Name, src.Columns[3].Name = "LineID", "UnitPrice", "Unit_Price", "XMin"
	s.write(src.snapshot()...)
	s.write(src.event(change.Insert, "", `"LineID":1,"Unit_Price":"b"`), src.event(change.Insert, "", `"LineID":2`), src.event(change.Delete, `"LineID":2`, ""))
	second := withDigest("unit_price", "Unit_Price")
	assert.Equal(t, []string{"line_id integer", "unit_price integer", second + " character varying(20)", "x_min integer"}, s.columns("sales.order_lines"))
	assert.Equal(t, []string{"1|b"}, s.Rows("SELECT line_id, "+second+" FROM sales.order_lines"))
}

func TestTableWithTheSourcesNamesIsNotGivenASecondSet(t *testing.T) {
	s, src := newLinkedRig(t, ""), newSource("t", intType, intType)
	src.Columns[1].Name = "UnitPrice"
	s.write(src.row(change.Insert, 1, `"UnitPrice":1`))
	s.restart(s.DSN, "names: snake_case")
	s.refuses(`RENAME "UnitPrice" TO "unit_price"`, src.row(change.Insert, 2, `"UnitPrice":1`))
}

func TestNamesThatPostgresCannotHoldArrive(t *testing.T) {
	s, long := newLinkedRig(t, ""), strings.Repeat("è", 40)
	for _, suffix := range []string{"a", "b"} {
		src := newSource(long+suffix, intType, intType, intType, intType)
		src.Schema, src.Key = "pg_mine", []string{"xmin"}
		src.Columns[0].Name, src.Columns[1].Name, src.Columns[2].Name, src.Columns[3].Name = "xmin", "_cdc_position", long+"1", long+"2"
		s.write(src.snapshot(`"xmin":1,"_cdc_position":2,"`+long+`1":3,"`+long+`2":4`, `"xmin":2`)...)
		s.restart(s.DSN, "")
		s.write(src.event(change.Delete, `"xmin":2`, ""))
	}
	// Postgres computes the documented names here.
	documented := func(name string) string {
		return s.Rows("SELECT left('" + name + "', 27) || '_' || left(encode(sha256('" + name + "'), 'hex'), 8)")[0]
	}
	for _, suffix := range []string{"a", "b"} {
		assert.Equal(t, []string{"1|2|3|4"},
			s.Rows("SELECT xmin_, _cdc_position_, "+documented(long+"1")+", "+documented(long+"2")+" FROM _pg_mine."+documented(long+suffix)))
		assert.Contains(t, s.log.String(), documented(long+suffix))
	}
	assert.Contains(t, s.log.String(), `so it is \"xmin_\" there`)

	s.write(newSource(receiptsTable, intType).snapshot(`"id":1`)...)
	assert.Equal(t, []string{"1"}, s.Rows("SELECT id FROM dbo._cdc_receipts_"))
}

func TestPaddedTextComparesAsInTheSource(t *testing.T) {
	padded := change.Type{Base: "nchar", Length: 6}
	s, src := newLinkedRig(t, ""), newSource("t", padded, padded)
	s.write(src.snapshot(`"id":"en    ","v":"😀    "`, `"id":"it    ","v":null`)...)
	assert.Equal(t, []string{"en    |😀    "}, s.Rows("SELECT id, v FROM dbo.t WHERE id = 'en' AND v = '😀'"))

	src.Columns[0].Length, src.Columns[1].Base = 8, "nvarchar"
	s.write(src.row(change.Update, `"it      "`, `"v":"a"`))
	assert.Equal(t, []string{"😀    ", "a"}, s.Rows("SELECT v FROM dbo.t ORDER BY id"))
}
