package s3

import (
	"net/url"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

var plainFolder = regexp.MustCompile(`^[\pL\p{Nd}%_-]+$`)

func FuzzEachNameIsOneFolder(f *testing.F) {
	f.Add("shop", "dbo", "Order Details", "01")
	f.Add("..", ".", "a/../../b", "/../x")
	f.Add(`%2F\`, "cdc_date=1", "è*?[${x}]\n", "+")
	f.Fuzz(func(t *testing.T, database, schema, name, position string) {
		names := []string{database, schema, name}
		for _, each := range names {
			if each == "" || !utf8.ValidString(each) {
				return // no name on a server
			}
		}
		o := object{partition: partition{table: &change.Table{Database: database, Schema: schema, Name: name}, date: "2027-01-02"}, firstPosition: position}
		folders := strings.Split(o.key("lake", ".jsonl", nil), "/")
		require.Len(t, folders, 6)
		require.Equal(t, []string{"lake", "cdc_date=2027-01-02"}, []string{folders[0], folders[4]})
		for i, want := range names {
			require.Regexp(t, plainFolder, folders[1+i])
			back, err := url.PathUnescape(folders[1+i])
			require.NoError(t, err)
			require.Equal(t, want, back)
		}
	})
}
