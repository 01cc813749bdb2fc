package change

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzMembersAndElementsAgreeWithTheStandardLibrary(f *testing.F) {
	for _, text := range []string{`{}`, ` [ ] `, `{"a":1,"b\n":{"c":[null]}}`, `[1,"x",[true],{}]`, `{"a":1,}`, `[1]]`, `null`, ``} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// The two differ in what they make of half a surrogate pair.
		if !utf8.ValidString(text) || strings.Contains(strings.ToLower(text), `\ud`) {
			return
		}
		var array []json.RawMessage
		isArray := json.Unmarshal([]byte(text), &array) == nil && array != nil
		elements, err := Elements(text)
		require.Equal(t, isArray, err == nil)
		if isArray {
			require.Len(t, elements, len(array))
		}

		var object map[string]json.RawMessage
		isObject := json.Unmarshal([]byte(text), &object) == nil && object != nil
		members := map[string]Value{}
		require.Equal(t, isObject, EachMember(text, func(name string, value Value) { members[name] = value }) == nil)
		for name, raw := range object {
			want, err := ParseValue(string(raw))
			require.NoError(t, err)
			require.Equal(t, want, members[name])
		}
	})
}
