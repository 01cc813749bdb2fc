package timeline

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzTimeBoundsReadBack(f *testing.F) {
	f.Add(uint32(1798881300), uint32(3_000_000), int16(60))
	f.Add(uint32(0), uint32(0), int16(0))
	f.Add(uint32(1), uint32(999_999_999), int16(-570))
	f.Fuzz(func(t *testing.T, seconds, nanoseconds uint32, offsetMinutes int16) {
		at := time.Unix(int64(seconds), int64(nanoseconds)).In(time.FixedZone("", int(offsetMinutes)%(14*60)*60))
		for _, between := range []string{"T", "t", " "} {
			for _, zone := range []string{"Z07:00", "-07:00", " -07:00"} {
				text := at.Format(time.DateOnly + between + "15:04:05.999999999" + zone)
				bound, err := ParseBound(text)
				require.NoError(t, err)
				require.True(t, bound.Time.Equal(at), "%s was read as %s", text, bound.Time)
			}
		}
	})
}

var timeFields = regexp.MustCompile(`^(\d+)-(\d+)-(\d+)[T ]+(\d+):(\d+):(\d+)(?:[.,](\d+))? *(?:Z|([+-])(\d+):(\d+))$`)

// readTime takes the fields of a time by hand.
func readTime(text string) (time.Time, bool) {
	fields := timeFields.FindStringSubmatch(text)
	if fields == nil {
		return time.Time{}, false
	}
	fields[7] = (fields[7] + "000000000")[:9]
	var n [11]int
	for i := range n {
		n[i], _ = strconv.Atoi(fields[i]) // 0 for the offset of Z
	}
	offset := 60 * (60*n[9] + n[10])
	if fields[8] == "-" {
		offset = -offset
	}
	return time.Date(n[1], time.Month(n[2]), n[3], n[4], n[5], n[6], n[7], time.FixedZone("", offset)), true
}

// A misread bound would skip changes, or stop early, without a word.
func FuzzBoundMeansWhatItSays(f *testing.F) {
	for _, text := range []string{
		" Latest", "earliest", "snapshot", "", "0000002a:000001f8:0004", "0x00000000000000000000", "2027-01-02", "2027-01-02T14:00:00",
		"2027-01-02T14:00:00.5z", "2027-01-02 15:00:00.1234567 +01:00", "0001-01-01T00:00:00Z",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		bound, err := ParseBound(text, "earliest", "latest")
		switch text = strings.ToUpper(strings.ToLower(strings.TrimSpace(text))); {
		case text == "EARLIEST", text == "LATEST":
			require.NoError(t, err)
			require.Equal(t, Bound{Latest: text == "LATEST"}, bound)
		case err != nil:
			require.Zero(t, bound)
		case !bound.LSN.IsZero():
			require.Equal(t, Bound{LSN: bound.LSN}, bound)
			require.Equal(t, "0x"+strings.ReplaceAll(strings.TrimPrefix(text, "0X"), ":", ""), bound.LSN.String())
		default:
			want, isTime := readTime(text)
			require.True(t, isTime && !want.IsZero() && want.Equal(bound.Time), "%q was read as %s", text, bound.Time)
			require.Equal(t, Bound{Time: bound.Time}, bound)
		}
	})
}
