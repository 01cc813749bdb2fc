package iceberg

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"golang.org/x/net/http/httpguts"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/catalog"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/iceberg/internal/storage"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/awsconf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

// catalogTimeout is for one request. A catalog moves no data, so the storage's timeout would be far too long.
const catalogTimeout = time.Minute

// settings is the parsed config.
type settings struct {
	catalog                  catalog.Config
	store                    awsconf.Settings
	naming                   naming
	mode                     string
	location, indexDirectory string
	createsPartial           bool
	timeTravel               time.Duration
	maxSnapshots             int
}

func parseSettings(parsed *service.ParsedConfig) (*settings, error) {
	fields := conf.NewReader(parsed)
	s := &settings{
		store:          awsconf.Read(fields),
		naming:         readNaming(fields),
		mode:           fields.Choice(modes, fieldMode),
		location:       strings.TrimRight(fields.Trimmed(fieldLocation), "/"),
		indexDirectory: fields.Trimmed(fieldIndexDirectory),
		createsPartial: fields.Choice(withoutSnapshot, fieldWithoutSnapshot) == "create",
		timeTravel:     fields.Duration(time.Second, fieldTimeTravel),
		maxSnapshots:   fields.Int(1, 100_000, fieldMaxSnapshots),
	}
	if s.location != "" {
		_, _, err := storage.Split(s.location)
		fields.Check(err, fieldLocation)
	}
	if strings.Contains(s.location, "${!") {
		fields.Check(errors.New("it is not interpolated; the namespace and the table are added to it"), fieldLocation)
	}
	s.catalog = readCatalog(fields, s.store)
	return s, fields.Err()
}

func readCatalog(fields *conf.Reader, store awsconf.Settings) catalog.Config {
	text := func(name string) string { return fields.Trimmed(fieldCatalog, name) }
	c := catalog.Config{
		URI: text(fieldURI), Warehouse: text(fieldWarehouse), Prefix: text(fieldPrefix), Timeout: catalogTimeout,
		Headers: fields.StringMap(fieldCatalog, fieldHeaders), TLS: fields.TLS(fieldCatalog, fieldTLS),
		SignIn: catalog.SignIn{
			Token:    strings.TrimPrefix(text(fieldToken), "Bearer "),
			ClientID: text(fieldClientID), ClientSecret: text(fieldClientSecret), Scope: text(fieldScope), TokenURI: text(fieldTokenURI),
			AWSService: strings.ToLower(text(fieldAWSService)),
		},
	}
	c.Secrets = append(store.Secrets(), c.SignIn.Token, c.SignIn.ClientSecret)
	for name, value := range c.Headers {
		c.Headers[name] = strings.TrimSpace(value)
		c.Secrets = append(c.Secrets, c.Headers[name])
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(c.Headers[name]) {
			fields.Check(fmt.Errorf("%q has a character in its name or value that HTTP does not allow", name), fieldCatalog, fieldHeaders)
		}
	}
	fields.Check(checkAddress(c.URI), fieldCatalog, fieldURI)
	if c.SignIn.TokenURI != "" {
		fields.Check(checkAddress(c.SignIn.TokenURI), fieldCatalog, fieldTokenURI)
	}
	if fields.Err() == nil {
		fields.Check(completeSignIn(&c, store), fieldCatalog)
	}
	return c
}

func checkAddress(address string) error {
	if !awsconf.IsEndpoint(address) || sink.HasStrayAt(address) || strings.Contains(address, "#") {
		// The value is not quoted, since it may hold a password.
		return errors.New("give a URL such as https://host:8181, with no login and no query")
	}
	return nil
}

// awsHost matches the addresses of AWS's own catalogs, and gives their service and region.
var awsHost = regexp.MustCompile(`^(glue|s3tables)(?:-fips)?\.([a-z0-9-]+)\.(?:amazonaws\.com(?:\.cn)?|api\.aws)$`)

func completeSignIn(c *catalog.Config, store awsconf.Settings) error {
	how := &c.SignIn
	address, err := url.Parse(c.URI)
	if err != nil {
		return err
	}
	if match := awsHost.FindStringSubmatch(strings.ToLower(address.Hostname())); match != nil {
		how.AWSService, how.AWSRegion = cmp.Or(how.AWSService, match[1]), match[2]
	}
	ways := 0
	for _, given := range []string{how.Token, how.ClientID, how.AWSService} {
		ways += min(len(given), 1)
	}
	switch {
	case ways > 1:
		return fmt.Errorf("give only one of %s, %s and %s", fieldToken, fieldClientID, fieldAWSService)
	case (how.ClientID == "") != (how.ClientSecret == ""):
		return fmt.Errorf("OAuth needs both %s and %s", fieldClientID, fieldClientSecret)
	case !httpguts.ValidHeaderFieldValue(how.Token):
		return fmt.Errorf("the %s has a line break or another character that HTTP does not allow", fieldToken)
	case how.AWSService == "":
		return nil
	}
	loaded, err := store.Load()
	if err != nil {
		return err
	}
	how.AWSCredentials, how.AWSRegion = loaded.Credentials, cmp.Or(how.AWSRegion, loaded.Region)
	if how.AWSRegion == "" {
		return errors.New("its region is unknown; set region or AWS_REGION")
	}
	return nil
}
