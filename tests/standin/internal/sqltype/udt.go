package sqltype

import (
	"encoding/binary"
	"regexp"
	"strconv"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin/internal/sqlerr"
)

// The bytes of hierarchyid and spatial values are the stand-in's own, not SQL Server's.

var (
	hierarchyPath  = regexp.MustCompile(`^/(-?\d{1,14}(\.-?\d{1,14})*/)*$`)
	hierarchyLabel = regexp.MustCompile(`(-?\d+)([./])`)
	wktToken       = regexp.MustCompile(`[A-Z]+|[-+.\d][-+.\dE]*|\S`)
	wktShape       = regexp.MustCompile(
		`^((MULTI)?(POINT|LINESTRING|POLYGON)|GEOMETRYCOLLECTION|CIRCULARSTRING|COMPOUNDCURVE|CURVEPOLYGON) (EMPTY|\(.*\))$`)
	wktBeyondXY = regexp.MustCompile(`([-\d][^ ,()]* [-\d][^ ,()]*)( [^ ,()]+)+`)
)

func udtFailure(kind Kind, text string) *sqlerr.Error {
	return sqlerr.Batch(6522, "A .NET Framework error occurred during execution of user-defined routine or aggregate %q: %q is not valid.", kind, text)
}

// parseHierarchy encodes a path so that byte order is depth-first order.
func parseHierarchy(path string) Value {
	if !hierarchyPath.MatchString(path) {
		panic(udtFailure(HierarchyID, path))
	}
	var wire []byte
	for _, label := range hierarchyLabel.FindAllStringSubmatch(path, -1) {
		n, _ := strconv.ParseInt(label[1], 10, 64) // at most 14 digits
		wire = append(binary.BigEndian.AppendUint64(wire, uint64(n)^1<<63), '/'-label[2][0])
	}
	return FromBytes(wire)
}

func formatHierarchy(v Value) string {
	path := []byte("/")
	for wire := []byte(v.Bytes()); len(wire) > 0; wire = wire[9:] {
		path = append(strconv.AppendInt(path, int64(binary.BigEndian.Uint64(wire)^1<<63), 10), '/'-wire[8])
	}
	return string(path)
}

// FromWKT makes a spatial value, whose text is respaced as the server prints it.
func FromWKT(kind Kind, text string, srid int64) Value {
	var wkt strings.Builder
	previous := "("
	for _, token := range wktToken.FindAllString(strings.ToUpper(text), -1) {
		if f, err := strconv.ParseFloat(token, 64); err == nil {
			token = strconv.FormatFloat(f, 'f', -1, 64)
		}
		if previous != "(" && token != ")" && token != "," {
			wkt.WriteByte(' ')
		}
		wkt.WriteString(token)
		previous = token
	}
	if !wktShape.MatchString(wkt.String()) || strings.Count(text, "(") != strings.Count(text, ")") {
		panic(udtFailure(kind, text))
	}
	return FromInt(Int, srid) + Value(wkt.String())
}

// SRID returns a spatial value's reference system, as an int.
func SRID(v Value) Value { return v[:5] }

// WKT returns a spatial value's text.
func WKT(v Value, withZM bool) string {
	if withZM {
		return string(v[5:])
	}
	return wktBeyondXY.ReplaceAllString(string(v[5:]), "$1")
}
