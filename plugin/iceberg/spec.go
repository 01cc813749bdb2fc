// Package iceberg adds the cdc_iceberg output.
//
// A batch is cut into parts, each of one table. A part becomes one commit, which has its rows, the deletes of the rows that
// they replace, and the table's receipt. Package lake knows the table format, and this one what the messages mean.
package iceberg

import (
	"github.com/redpanda-data/benthos/v4/public/service"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/awsconf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

const (
	outputName  = "cdc_iceberg"
	modeReplica = "replica"
	modeHistory = "history"

	fieldCatalog         = "catalog"
	fieldURI             = "uri"
	fieldWarehouse       = "warehouse"
	fieldPrefix          = "prefix"
	fieldToken           = "token"
	fieldClientID        = "client_id"
	fieldClientSecret    = "client_secret"
	fieldScope           = "scope"
	fieldTokenURI        = "token_uri"
	fieldAWSService      = "aws_service"
	fieldHeaders         = "headers"
	fieldTLS             = "tls"
	fieldNamespace       = "namespace"
	fieldTable           = "table"
	fieldMode            = "mode"
	fieldLocation        = "location"
	fieldWithoutSnapshot = "without_snapshot"
	fieldTimeTravel      = "time_travel"
	fieldMaxSnapshots    = "max_snapshots"
	fieldIndexDirectory  = "index_directory"
)

var (
	modes           = []string{modeReplica, modeHistory}
	withoutSnapshot = []string{"reject", "create"}
)

func init() {
	service.MustRegisterBatchOutput(outputName, spec(),
		func(parsed *service.ParsedConfig, resources *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
			d, err := newDestination(parsed, resources)
			if err != nil {
				return nil, service.BatchPolicy{}, 0, err
			}
			return sink.Reporting(d.name, newOutput(d, resources), resources.Logger()), service.BatchPolicy{}, 1, nil
		})
	sink.RegisterInspector(outputName, func(fields string, resources *service.Resources) (sink.Inspector, error) {
		parsed, err := spec().ParseYAML(fields, nil)
		if err != nil {
			return nil, err
		}
		return newDestination(parsed, resources)
	})
}

func spec() *service.ConfigSpec {
	return service.NewConfigSpec().
		Categories("Services").
		Summary("Keeps Apache Iceberg tables equal to the tables of `mssql_cdc`, or appends their changes.").
		Description("It takes the `envelope` format. A batch is one commit for each of its tables, with position deletes. The output compacts its tables and "+
			"expires their snapshots. As the only output, it makes the input gather large batches, unless the input's `batch` settings say otherwise.").
		Fields(
			service.NewObjectField(fieldCatalog,
				service.NewStringField(fieldURI).Example("https://glue.eu-west-1.amazonaws.com/iceberg").Description("The URL of a REST catalog, without `/v1`."),
				service.NewStringField(fieldWarehouse).Default("").Description("The warehouse, as the catalog names it. For Glue, the AWS account's ID."),
				service.NewStringField(fieldPrefix).Default("").Advanced().Description("The part of the paths behind `/v1`, for a catalog that does not tell it. For SeaweedFS, the table bucket."),
				service.NewStringField(fieldToken).Default("").Secret().Description("A bearer token to sign in with."),
				service.NewStringField(fieldClientID).Default("").Description("The OAuth client to sign in as."),
				service.NewStringField(fieldClientSecret).Default("").Secret().Description("The client's secret."),
				service.NewStringField(fieldScope).Default("catalog").Advanced().Description("The OAuth scope."),
				service.NewStringField(fieldTokenURI).Default("").Advanced().Description("Where OAuth tokens come from, if not from the catalog."),
				service.NewStringField(fieldAWSService).Default("").Example("glue").Advanced().
					Description("Sign requests with the AWS credentials, for this service. An address of AWS's own needs no setting."),
				service.NewStringMapField(fieldHeaders).Default(map[string]any{}).Secret().Advanced().Description("Further headers for each request."),
				service.NewTLSToggledField(fieldTLS),
			).Description("The catalog, and at most one way to sign in to it."),
			service.NewInterpolatedStringField(fieldNamespace).Optional().Example("raw_${! @database.lowercase() }").
				Description("The namespace, with dots between its levels. It may use `@database`. The default is the database's name in lower case."),
			service.NewInterpolatedStringField(fieldTable).Optional().Example("${! @table.lowercase() }").
				Description("The table's name. It may use `@database`, `@database_schema` and `@table`. The default is like `dbo_orders`."),
			service.NewStringEnumField(fieldMode, modes...).Default(modeReplica).Description("`replica` keeps the current rows. `history` appends every change."),
			service.NewStringField(fieldLocation).Default("").Example("s3://lake/cdc").
				Description("The folder for new tables, in S3 or as `file:///path`. Without it the catalog chooses. Glue needs it."),
			service.NewStringEnumField(fieldWithoutSnapshot, withoutSnapshot...).Default("reject").Advanced().
				Description("`create` starts a replica even though it will hold only the rows that change from now on."),
			service.NewDurationField(fieldTimeTravel).Default("1h").Description("How long an old state of a table can be queried, and so how long a query may run."),
			service.NewIntField(fieldMaxSnapshots).Default(100).Description("The most states that a table keeps. Each makes commits and queries a little slower."),
			service.NewStringField(fieldIndexDirectory).Default("").Advanced().
				Description("Where the key index is cached. The default is the user's cache folder, or else a temporary one."),
		).
		Fields(awsconf.Fields()...)
}
