package command

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/sqlserver"
)

var outputFlag = &cli.StringFlag{Name: "output", Value: "stdout", Usage: "where the changes go: stdout, postgres, iceberg, s3, kafka or http"}

// defaultLogin takes an administrator's place in a new pipeline.
const defaultLogin = "cdc_reader"

func initFlags() []cli.Flag {
	return []cli.Flag{
		zoneFlag, outputFlag,
		&cli.GenericFlag{Name: "table", Value: new(names), Usage: "a table, given once for each; * stands for any text. By default those that are captured, or all if none is"},
		&cli.StringFlag{Name: "login", Usage: "the pipeline's login. By default that of the connection string, or " + defaultLogin + " in place of an administrator"},
	}
}

// destination is what a pipeline needs for one value of --output.
type destination struct {
	// summary completes "... every row of these tables, and then their changes".
	summary string
	// variable is the environment variable that it cannot do without.
	variable string
	// input holds more fields of the input, and cache stands in for the file cache.
	input, cache, output string
	// keySuffix keeps apart the checkpoints of two pipelines that read one database.
	keySuffix string
}

var destinations = map[string]destination{
	"stdout": {summary: "Prints", output: "stdout: {}"},
	"postgres": {
		summary: "Replicates to Postgres", variable: "POSTGRES_DSN", keySuffix: ".postgres",
		input:  "    on_gap: snapshot\n",
		cache:  "postgres:\n      dsn: |-\n        ${POSTGRES_DSN}",
		output: "cdc_postgres:\n    dsn: |-\n      ${POSTGRES_DSN}",
	},
	"s3": {
		summary: "Writes to S3", variable: "S3_BUCKET", keySuffix: ".s3",
		output: "cdc_s3:\n    bucket: \"${S3_BUCKET}\"\n    prefix: cdc\n    format: parquet\n    endpoint: \"${S3_ENDPOINT:}\" # for stores other than AWS",
	},
	"iceberg": {
		summary: "Replicates to Iceberg", variable: "ICEBERG_CATALOG", keySuffix: ".iceberg",
		input: "    on_gap: snapshot\n",
		output: "cdc_iceberg:\n    catalog:\n      uri: \"${ICEBERG_CATALOG}\"\n      warehouse: \"${ICEBERG_WAREHOUSE:}\"\n      token: \"${ICEBERG_TOKEN:}\"\n" +
			"    location: \"${ICEBERG_LOCATION:}\" # such as s3://lake/cdc, if the catalog does not choose\n    endpoint: \"${S3_ENDPOINT:}\" # for stores other than AWS",
	},
	"kafka": {
		summary: "Writes to Kafka", variable: "KAFKA_BROKERS", keySuffix: ".kafka",
		cache:  "kafka:\n      brokers: [\"${KAFKA_BROKERS}\"]",
		output: "cdc_kafka:\n    brokers: [\"${KAFKA_BROKERS}\"] # host:port, with commas between several",
	},
	"http": {
		summary: "Posts", variable: "HTTP_URL", keySuffix: ".http",
		output: "cdc_http:\n    url: |-\n      ${HTTP_URL}",
	},
}

func initialize(c *cli.Context, dsn string) error {
	to, known := destinations[strings.ToLower(c.String(outputFlag.Name))]
	if !known {
		return errors.New("--output is one of: " + strings.Join(slices.Sorted(maps.Keys(destinations)), ", "))
	}
	if to.cache == "" {
		// With a relative path, a start in another directory would find no checkpoint and begin again.
		directory, err := os.Getwd()
		if err != nil {
			return err
		}
		to.cache = "file:\n      directory: " + quote(directory)
	}
	if !isConnectionString(dsn) {
		return errors.New("init takes a connection string, such as 'sqlserver://user:password@host:1433?database=name'")
	}
	p, err := openServer(c, dsn)
	if err != nil {
		return err
	}
	sample, err := p.firstDatabase(c.Context)
	if err != nil {
		return err
	}
	found, err := sample.Discover(c.Context, *c.Generic("table").(*names))
	if err != nil {
		return err
	}
	login := c.String("login")
	if login == "" && found.IsOwner {
		login = defaultLogin
	}
	if login != "" && login != p.Server.Account().Login {
		if p.Server, err = p.Server.As(login); err != nil {
			return err
		}
		found.NeedsSetup = true
	}
	if p.HasDatabases() {
		to.input += "    databases: [" + quote(c.String(databaseFlag.Name)) + "]\n"
	}
	result := struct {
		Pipeline  string   `json:"pipeline"`
		Variables []string `json:"environment_variables"`
	}{}
	result.Pipeline, result.Variables = draft(p.Inspector, found, to)
	return show(c, result, func(w io.Writer) { fmt.Fprint(w, result.Pipeline) })
}

// draft writes a pipeline, and returns it with the environment variables that it needs.
func draft(config admin.Inspector, found admin.Discovery, to destination) (string, []string) {
	dsn, variables := config.Server.Template()
	if strings.Count(dsn, "${") > len(variables) || strings.ContainsFunc(dsn, unprintable) {
		// No form of the string can be written so that both Benthos and YAML leave these alone.
		dsn, variables = "${MSSQL_DSN}", []string{"MSSQL_DSN"}
	}
	zone := ""
	switch {
	case config.Policy.Zone != nil:
		zone = "    server_time_zone: " + config.Policy.Zone.String() + "\n"
	case !found.NamesZone:
		variables = append(variables, "MSSQL_TIME_ZONE")
		zone = fmt.Sprintf("    # This server cannot name its zone. Give the IANA name; its clock is now at UTC%s.\n    server_time_zone: ${MSSQL_TIME_ZONE}\n",
			found.Database.Now.Format("-07:00"))
	}

	var tables strings.Builder
	if !found.IsOwner {
		tables.WriteString(comment("Tables that " + found.Database.User + " may not SELECT from are hidden from it, and so missing here."))
	}
	for _, table := range found.Tables {
		source := table.Source
		if source != nil && source.Path == sqlserver.Function {
			tables.WriteString(comment("For the exact order inside transactions, run: " + source.ChangeTableGrant()))
		}
		if source != nil && len(source.KeyColumns) == 0 {
			tables.WriteString(comment("This table has no key: its rows are told apart by all their values, and its snapshot starts over after a restart."))
		}
		tables.WriteString("      - " + quote(table.QuotedName) + "\n")
	}
	if to.variable != "" {
		variables = append(variables, to.variable)
	}
	needs := ""
	if len(variables) > 0 {
		needs = "# Set these environment variables first: " + strings.Join(variables, ", ") + ".\n"
	}
	if found.NeedsSetup {
		needs += "# Have an administrator run the script that this prints: connect mssql-cdc setup <this file>\n"
	}
	key := quote(found.Database.Name + to.keySuffix + ".checkpoint")
	return fmt.Sprintf(template, to.summary, needs, dsn, tables.String(), to.input+zone, key, to.cache, to.output), variables
}

const template = `# %s every row of these tables, and then their changes.
%sinput:
  mssql_cdc:
    # A } in a value is written twice.
    connection_string: |-
      %s
    capture_instances:
%s    start_from: snapshot
%s    checkpoint_cache: state
    checkpoint_key: %s

cache_resources:
  - label: state
    %s

output:
  %s
`

// Benthos replaces ${NAME} anywhere in a file, so no name from the server may hold that.

func quote(text string) string { return strings.ReplaceAll(strconv.Quote(text), "${", `$\x7B`) }

func comment(text string) string {
	return "      # " + strings.ReplaceAll(printable(text), "${", "$ {") + "\n"
}
