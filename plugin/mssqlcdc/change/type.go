package change

import "fmt"

// Max is the Length of varchar(max), nvarchar(max) and varbinary(max).
const Max = -1

// Type is a SQL Server type. Alias types appear as their base type, numeric as
// decimal and rowversion as binary(8).
type Type struct {
	// Base is the lower-case name, without arguments. It is for showing; decide by Kind.
	Base      string `json:"type"`
	Length    int    `json:"length,omitempty"`
	Precision int    `json:"precision,omitempty"`
	Scale     int    `json:"scale,omitempty"`
}

// Kind is a group of SQL types whose values are read and written alike.
type Kind uint8

// The kinds. The comments give their SQL types.
const (
	KindUnknown        Kind = iota // any other, such as a user's CLR type
	KindBool                       // bit
	KindInt16                      // tinyint, smallint
	KindInt32                      // int
	KindInt64                      // bigint
	KindDecimal                    // decimal, numeric, money, smallmoney
	KindFloat32                    // real
	KindFloat64                    // float
	KindDate                       // date
	KindTime                       // time
	KindDateTime                   // smalldatetime, datetime, datetime2
	KindDateTimeOffset             // datetimeoffset
	KindText                       // char, varchar, text, nchar, nvarchar, ntext
	KindBinary                     // binary, varbinary, image
	KindGUID                       // uniqueidentifier
	KindXML                        // xml
	KindJSON                       // json
	KindVector                     // vector
	KindHierarchyID                // hierarchyid
	KindSpatial                    // geography, geometry
	KindVariant                    // sql_variant
)

// traits is what a type's name says.
type traits struct {
	kind Kind
	// precision and scale are those of a type that declares none.
	precision, scale int

	hasLength, hasScale, padded, codePage, legacyLOB bool
}

// traitsOf is the one place that gives a meaning to the name of a SQL type.
var traitsOf = map[string]traits{
	"bit":              {kind: KindBool},
	"tinyint":          {kind: KindInt16},
	"smallint":         {kind: KindInt16},
	"int":              {kind: KindInt32},
	"bigint":           {kind: KindInt64},
	"decimal":          {kind: KindDecimal, hasScale: true},
	"numeric":          {kind: KindDecimal, hasScale: true},
	"money":            {kind: KindDecimal, precision: 19, scale: 4},
	"smallmoney":       {kind: KindDecimal, precision: 10, scale: 4},
	"real":             {kind: KindFloat32},
	"float":            {kind: KindFloat64},
	"date":             {kind: KindDate},
	"time":             {kind: KindTime, hasScale: true},
	"smalldatetime":    {kind: KindDateTime},
	"datetime":         {kind: KindDateTime, scale: 3},
	"datetime2":        {kind: KindDateTime, hasScale: true},
	"datetimeoffset":   {kind: KindDateTimeOffset, hasScale: true},
	"char":             {kind: KindText, hasLength: true, padded: true, codePage: true},
	"varchar":          {kind: KindText, hasLength: true, codePage: true},
	"text":             {kind: KindText, legacyLOB: true, codePage: true},
	"nchar":            {kind: KindText, hasLength: true, padded: true},
	"nvarchar":         {kind: KindText, hasLength: true},
	"ntext":            {kind: KindText, legacyLOB: true},
	"binary":           {kind: KindBinary, hasLength: true, padded: true},
	"varbinary":        {kind: KindBinary, hasLength: true},
	"image":            {kind: KindBinary, legacyLOB: true},
	"uniqueidentifier": {kind: KindGUID},
	"xml":              {kind: KindXML},
	"json":             {kind: KindJSON},
	"vector":           {kind: KindVector},
	"hierarchyid":      {kind: KindHierarchyID},
	"geography":        {kind: KindSpatial},
	"geometry":         {kind: KindSpatial},
	"sql_variant":      {kind: KindVariant},
}

// Kind looks the type up by its name, so ask once for a column rather than for each row.
func (t Type) Kind() Kind { return traitsOf[t.Base].kind }

// Digits returns the precision and scale of a KindDecimal: 19 and 4 for money.
func (t Type) Digits() (precision, scale int) {
	known := traitsOf[t.Base]
	if known.hasScale {
		return t.Precision, t.Scale
	}
	return known.precision, known.scale
}

// FractionDigits returns how many digits follow the point, in a decimal or in the seconds of a time: 3 for datetime.
func (t Type) FractionDigits() int {
	_, scale := t.Digits()
	return scale
}

// HasLength reports whether the type is declared with a length, as varchar is and text is not.
func (t Type) HasLength() bool { return traitsOf[t.Base].hasLength }

// HasScale reports whether the type is declared with a scale, as decimal and datetime2 are, and money and datetime are not.
func (t Type) HasScale() bool { return traitsOf[t.Base].hasScale }

// IsPadded reports whether every value has the full Length: char, nchar and binary.
func (t Type) IsPadded() bool { return traitsOf[t.Base].padded }

// HasCodePage reports whether the collation chooses the encoding: char, varchar and text.
func (t Type) HasCodePage() bool { return traitsOf[t.Base].codePage }

// IsLegacyLOB reports whether the type is text, ntext or image, which the server does not record in old rows.
func (t Type) IsLegacyLOB() bool { return traitsOf[t.Base].legacyLOB }

// Declaration returns the type as T-SQL writes it.
func (t Type) Declaration() string {
	switch {
	case t.Length == Max:
		return t.Base + "(max)"
	case t.Length > 0:
		return fmt.Sprintf("%s(%d)", t.Base, t.Length)
	case !t.HasScale():
		return t.Base
	case t.Kind() == KindDecimal:
		return fmt.Sprintf("%s(%d,%d)", t.Base, t.Precision, t.Scale)
	}
	return fmt.Sprintf("%s(%d)", t.Base, t.Scale)
}
