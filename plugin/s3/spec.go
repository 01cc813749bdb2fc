// Package s3 adds the cdc_s3 output.
package s3

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"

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
	fieldRegion      = "region"
	fieldEndpoint    = "endpoint"
	fieldPathStyle   = "path_style"
	fieldTimeout     = "timeout"
	fieldCredentials = "credentials"
	fieldProfile     = "profile"
	fieldID          = "id"
	fieldSecret      = "secret"
	fieldToken       = "token"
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
			out.askToGather(resources)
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
			service.NewStringField(fieldRegion).Default("").Description("The bucket's region, if `AWS_REGION` or the profile does not give it."),
			service.NewStringField(fieldEndpoint).Default("").Example("https://storage.example.com:9000").Description("The URL of a store other than AWS."),
			service.NewBoolField(fieldPathStyle).Optional().Advanced().
				Description("Put the bucket in the path rather than the host name. The default is `true` with an `endpoint`."),
			service.NewDurationField(fieldTimeout).Default("5m").Advanced().Description("How long one upload may take before its batch is rejected and sent again."),
			service.NewObjectField(fieldCredentials,
				service.NewStringField(fieldProfile).Default("").Description("A profile of the shared AWS config."),
				service.NewStringField(fieldID).Default("").Description("An access key's ID."),
				service.NewStringField(fieldSecret).Default("").Secret().Description("The access key's secret."),
				service.NewStringField(fieldToken).Default("").Secret().Description("The session token of a temporary key."),
			).Advanced().Description("Without these, the usual AWS credential chain applies."),
			service.NewOutputMaxInFlightField().Default(1).Advanced().Description("Batches that are written at once. Raise it together with the input's."),
		)
}

// settings is the parsed config.
type settings struct {
	bucket, prefix, format, compression string
	region, endpoint                    string
	profile, id, secret, token          string
	// pathStyle is nil for the default.
	pathStyle *bool
	timeout   time.Duration
}

func parseSettings(parsed *service.ParsedConfig) (settings, error) {
	fields := conf.NewReader(parsed)
	s := settings{
		bucket:      fields.String(fieldBucket),
		prefix:      strings.Trim(fields.String(fieldPrefix), "/"),
		format:      fields.Choice(formats, fieldFormat),
		compression: fields.Choice(compressions, fieldCompression),
		region:      fields.Trimmed(fieldRegion),
		endpoint:    fields.Trimmed(fieldEndpoint),
		profile:     fields.String(fieldCredentials, fieldProfile),
		id:          fields.Trimmed(fieldCredentials, fieldID),
		secret:      fields.String(fieldCredentials, fieldSecret),
		token:       fields.String(fieldCredentials, fieldToken),
		timeout:     fields.Duration(time.Millisecond, fieldTimeout),
	}
	if fields.Has(fieldPathStyle) {
		s.pathStyle = new(fields.Bool(fieldPathStyle))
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
	case s.endpoint != "" && !validEndpoint(s.endpoint):
		// The value is not quoted, since it may hold a password.
		return fmt.Errorf("%s: give a URL such as https://host:9000, and put a login in %s", fieldEndpoint, fieldCredentials)
	case (s.id == "") != (s.secret == "") || s.id == "" && s.token != "":
		return fmt.Errorf("%s: an access key needs both %s and %s", fieldCredentials, fieldID, fieldSecret)
	}
	return nil
}

func validEndpoint(endpoint string) bool {
	u, err := url.Parse(endpoint)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" && u.User == nil && u.RawQuery == ""
}
