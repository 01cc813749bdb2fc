package schema

import (
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"
)

// promotions has the other Avro types that each can read. Avro also lets strings and bytes read each other, which makes nonsense of a decimal.
var promotions = map[string][]string{"long": {"int"}, "float": {"int", "long"}, "double": {"int", "long", "float"}}

// mappedTypes is keyed by Avro's names.
var mappedTypes = map[string]*dataType{"boolean": mappedBool, "long": mappedInt, "double": mappedFloat, "string": mappedString}

// Follow widens the Shape so that it can read what was written with a subject's latest Avro schema, as a registry demands by default.
// It does not hide that a source column has changed to an unrelated type: whether that may pass is for the registry to say.
//
// It returns the fields whose numbers have changed their meaning, as with a decimal's scale, which registries do not notice.
func (s *Shape) Follow(latest string) (rescaled []string) {
	f := follower{shape: s}
	f.record(s.root.typ.record, gjson.Parse(latest))
	return f.rescaled
}

type follower struct {
	shape    *Shape
	rescaled []string
}

func (w *follower) record(r *record, theirs gjson.Result) {
	// A record is only named where it comes a second time.
	if !theirs.Get("fields").IsArray() {
		return
	}
	types := map[string]gjson.Result{}
	for _, member := range theirs.Get("fields").Array() {
		types[member.Get("name").Str] = member.Get("type")
	}
	for _, f := range r.fields {
		if union, found := types[f.name]; found {
			w.field(f, union)
		} else if f.fallback == nil {
			// Old records have no value for a new column, even if it is NOT NULL.
			f.optional = true
		}
	}
}

func (w *follower) field(f *field, union gjson.Result) {
	all := union.Array()
	branches := slices.DeleteFunc(slices.Clone(all), func(branch gjson.Result) bool { return baseOf(branch) == "null" })
	f.optional = f.optional || len(branches) < len(all)
	switch {
	case len(branches) == 0:
	case f.typ != nil && f.typ.kind == kindStruct:
		w.record(f.typ.record, branches[0])
	case f.typ != nil && f.typ.kind == kindArray:
		w.field(f.typ.element, branches[0].Get("items"))
	default:
		w.scalar(f, branches)
	}
}

func (w *follower) scalar(f *field, branches []gjson.Result) {
	theirs := branches[0]
	wasMapped := theirs.Get(`connect\.parameters.` + mappedParameter).Exists()
	if wider := widerType(f.typ, theirs, wasMapped); wider != nil {
		f.typ, f.fallback = wider, nil
	}
	if f.typ == nil {
		return
	}
	base := avroKinds[f.typ.kind]
	reads := func(branch gjson.Result) bool {
		return baseOf(branch) == base || slices.Contains(promotions[base], baseOf(branch))
	}

	// A mask shows only with a column's first value. The rows before it had null, under the column's own type.
	// A key gets no union: with it, the same key would have other bytes.
	f.earlier = nil
	if (f.typ.mapped || wasMapped) && !w.shape.isKey {
		for _, branch := range branches {
			if !reads(branch) {
				f.earlier = append(f.earlier, json.RawMessage(branch.Raw))
			}
		}
		return
	}

	fallback := theirs.Get(`connect\.default`)
	switch {
	case !sameMeaning(f.typ, theirs):
		w.rescaled = append(w.rescaled, f.source)
	case baseOf(theirs) != base:
	case fallback.Exists() && (f.fallback == nil || w.shape.isKey):
		// Debezium's login may have seen a default that ours cannot. With it the schema is the same, and so is the number that starts each key.
		f.fallback = json.RawMessage(fallback.Raw)
	case w.shape.isKey:
		f.fallback = nil
	}
}

// widerType returns the registry's type if that holds all the values of ours, and otherwise nil.
// Ours is narrower in a replay from before an ALTER, and after a restart until a row shows what the mapping does.
func widerType(ours *dataType, theirs gjson.Result, wasMapped bool) *dataType {
	base := baseOf(theirs)
	switch {
	case wasMapped && (ours == nil || base == "string"):
		return mappedTypes[base]
	case ours == nil:
		return nil
	case wasMapped && ours.isPlainInteger() && base != "boolean":
		return mappedTypes[base]
	case !sameMeaning(ours, theirs):
		return nil
	case base == "long" && ours.isPlainInteger() && ours.kind != kindInt64:
		return int64Type
	case base == "double" && ours.kind == kindFloat32:
		return float64Type
	}
	return nil
}

func sameMeaning(ours *dataType, theirs gjson.Result) bool {
	return ours.name == theirs.Get(`connect\.name`).Str && ours.logical == theirs.Get("logicalType").Str && ours.scale == int(theirs.Get("scale").Int())
}

// baseOf returns "int" for both "int" and {"type":"int"}.
func baseOf(branch gjson.Result) string {
	if branch.IsObject() {
		return branch.Get("type").Str
	}
	return branch.Str
}
