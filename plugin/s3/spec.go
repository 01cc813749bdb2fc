// Package s3 adds the cdc_s3 output.
package s3

import (
	"fmt"
	"slices"
	"strings"

	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/awsconf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

const (
	outputName  = "cdc_s3"
	linesName   = "jsonl"
	parquetName = "parquet"

	fieldBucket      = "bucket"
	fieldPrefix      = "prefix"
	fieldFormat      = "format"
	fieldCompression = "compression"
)

var (
	formats      = []string{linesName, parquetName}
	compressions = []string{"auto", "none", "gzip", "zstd", "snappy"}
)

func init() {
	service.MustRegisterBatchOutput(outputName, spec(),
		func(parsed *service.ParsedConfig, resources *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
			out, err := newOutput(parsed, resources.Logger())
			if err != nil {
				return nil, service.BatchPolicy{}, 0, err
			}
			out.stopGathering = sink.AskToGather(resources, gathering)
			maxInFlight, err := parsed.FieldMaxInFlight()
			return sink.Reporting(sink.Name(outputName, resources), out, resources.Logger()), service.BatchPolicy{}, maxInFlight, err
		})
	sink.RegisterInspector(outputName, func(fields string, resources *service.Resources) (sink.Inspector, error) {
		parsed, err := spec().ParseYAML(fields, nil)
		if err != nil {
			return nil, err
		}
		return newOutput(parsed, resources.Logger())
	})
}

func spec() *service.ConfigSpec {
	return service.NewConfigSpec().
		Categories("Services").
		Summary("Writes the changes of `mssql_cdc` to S3, as JSON lines or Parquet.").
		Description("It takes the `envelope` format. A batch becomes one object for each table and commit date, and is acknowledged "+
			"once all are stored. As the only output, it makes the input gather large batches, unless the input's `batch` settings say otherwise.").
		Fields(
			service.NewStringField(fieldBucket).Description("The name of a bucket that exists."),
			service.NewStringField(fieldPrefix).Default("").Example("cdc/production").Description("The folder that holds all objects."),
			service.NewStringEnumField(fieldFormat, formats...).Default(linesName).Description("`jsonl` has the messages as they are. `parquet` has typed columns."),
			service.NewStringEnumField(fieldCompression, compressions...).Default("auto").
				Description("`auto` is `gzip` for JSON lines and `snappy` for Parquet. `snappy` is for Parquet only."),
		).
		Fields(awsconf.Fields()...).
		Fields(
			service.NewOutputMaxInFlightField().Default(1).Advanced().Description("Batches that are written at once. Raise it together with the input's."),
		)
}

// settings is the parsed config.
type settings struct {
	bucket, prefix, format, compression string
	store                               awsconf.Settings
}

func parseSettings(parsed *service.ParsedConfig) (settings, error) {
	fields := conf.NewReader(parsed)
	s := settings{
		bucket:      fields.String(fieldBucket),
		prefix:      strings.Trim(fields.String(fieldPrefix), "/"),
		format:      fields.Choice(formats, fieldFormat),
		compression: fields.Choice(compressions, fieldCompression),
		store:       awsconf.Read(fields),
	}
	fields.Check(s.check())
	return s, fields.Err()
}

func (s settings) check() error {
	unusable := func(folder string) bool { return folder == "" || folder == "." || folder == ".." }
	switch {
	case s.bucket == "" || strings.Contains(s.bucket, "/") && !strings.HasPrefix(s.bucket, "arn:"):
		return fmt.Errorf("%s: give the bucket's name alone, without s3://, and put folders in %s", fieldBucket, fieldPrefix)
	case strings.Contains(s.prefix, "${!"):
		return fmt.Errorf("%s is not interpolated; database, schema, table and date are added to it", fieldPrefix)
	case s.prefix != "" && slices.ContainsFunc(strings.Split(s.prefix, "/"), unusable):
		return fmt.Errorf(`%s: %q has an empty, "." or ".." folder, which stores treat differently; take it out`, fieldPrefix, s.prefix)
	}
	return nil
}
