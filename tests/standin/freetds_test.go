//go:build freetds

package standin_test

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/tests/standin"
)

// A second client, which shares no code with the Go driver, guards against a wire format that only that driver reads.
func TestFreeTDSReadsEveryType(t *testing.T) {
	// How tsql prints a time depends on its locale file, and by default stops at minutes.
	const quarterPastNine = `[^|]*2027[^|]*09:15[^|]*`
	columns := []struct{ typ, literal, pattern string }{
		{"bit", "1", "1"},
		{"tinyint NOT NULL", "255", "255"},
		{"bigint", "-9223372036854775808", "-9223372036854775808"},
		{"decimal(38,10)", "-1234567890123456789012345678.0123456789", "-1234567890123456789012345678.0123456789"},
		{"numeric(5,2)", "1.1", "1.10"},
		{"money", "922337203685477.5807", "922337203685477.5807"},
		{"float", "0.5", "0.5"},
		{"datetime", "'2027-01-02 09:15:00.003'", quarterPastNine},
		{"smalldatetime", "'2027-01-02 09:15'", quarterPastNine},
		{"date", "'2027-01-02'", `[^|]*2027[^|]*`},
		{"datetime2", "'2027-01-02 09:15:00.1234567'", quarterPastNine},
		{"datetimeoffset", "'2027-01-02 09:15:00.1234567 +02:00'", quarterPastNine},
		{"varchar(9)", "'Caffè'", "Caffè"},
		{"varchar(9) COLLATE Greek_CI_AS", "N'Ωμέγα'", "Ωμέγα"},
		{"nvarchar(max)", "REPLICATE(CAST(N'日本' AS nvarchar(max)), 5000)", strings.Repeat("日本", 5000)},
		{"text", "'old'", "old"},
		{"ntext", "N'Жук'", "Жук"},
		{"image", "0xAB", "ab"},
		{"xml", "'<a/>'", "<a/>"},
		{"varbinary(4)", "0x00FF", "00ff"},
		{"uniqueidentifier", "'01020304-0506-0708-090A-0B0C0D0E0F10'", "01020304-0506-0708-090A-0B0C0D0E0F10"},
		{"sql_variant", "12.5", "12.5"},
		{"geography", "NULL", "NULL"},
		{"nvarchar(5)", "NULL", "NULL"},
	}
	var definitions, names, literals, want []string
	for i, column := range columns {
		names = append(names, fmt.Sprint("c", i))
		definitions = append(definitions, names[i]+" "+column.typ)
		literals, want = append(literals, column.literal), append(want, column.pattern)
	}
	selected := "SELECT " + strings.Join(names, ", ")

	for _, encryption := range []string{"off", "request", "require"} {
		t.Run(encryption, func(t *testing.T) {
			c := start(t, standin.Options{})
			c.capture(strings.Join(definitions, ", "))
			output, messages := tsql(t, c.server, encryption,
				"INSERT t VALUES ("+strings.Join(literals, ", ")+"); EXEC sys.sp_cdc_scan",
				selected+" FROM t", selected+" FROM "+allChanges, "SELECT * FROM missing")
			require.Len(t, regexp.MustCompile("(?m)^"+strings.Join(want, `\|`)+"$").FindAllString(output, -1), 2, output)
			require.Contains(t, messages, "Msg 208")
		})
	}
}

func tsql(t *testing.T, server *standin.Server, encryption string, batches ...string) (output, messages string) {
	dsn, err := url.Parse(server.URL())
	require.NoError(t, err)
	password, _ := dsn.User.Password()
	host, port, err := net.SplitHostPort(server.Addr())
	require.NoError(t, err)
	config := filepath.Join(t.TempDir(), "freetds.conf")
	settings := fmt.Sprintf("[standin]\nhost = %s\nport = %s\ntds version = 7.4\nencryption = %s\n", host, port, encryption)
	require.NoError(t, os.WriteFile(config, []byte(settings), 0o600))

	command := exec.CommandContext(t.Context(), "tsql", "-S", "standin", "-U", "sa", "-P", password, "-D", "shop", "-J", "UTF-8", "-o", "q", "-t", "|")
	command.Env = append(os.Environ(), "FREETDSCONF="+config)
	command.Stdin = strings.NewReader(strings.Join(batches, "\ngo\n") + "\ngo\n")
	var stdout, stderr strings.Builder
	command.Stdout, command.Stderr = &stdout, &stderr
	require.NoError(t, command.Run(), "%s", &stderr)
	return stdout.String(), stderr.String()
}
