package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/twmb/franz-go/pkg/sr"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
)

const (
	fieldSchemaRegistry  = "schema_registry"
	fieldURL             = "url"
	fieldSubjectStrategy = "subject_name_strategy"
)

const (
	byTopic          = "topic"
	byRecord         = "record"
	byTopicAndRecord = "topic_record"
)

var subjectStrategies = []string{byTopic, byRecord, byTopicAndRecord}

const (
	// latestVersion and allVersions stand for versions in the client's calls. With allVersions the subject's own rule says which count.
	latestVersion, allVersions = -1, -2
	// longestQuote cuts a registry's message, which can hold a whole schema.
	longestQuote = 500
)

func schemaRegistryField() *service.ConfigField {
	return service.NewObjectField(fieldSchemaRegistry,
		service.NewStringField(fieldURL).Default("").Secret().Example("https://registry:8081").
			Description("The registry's address. It may hold several, with commas between."),
		service.NewStringField(fieldUsername).Default("").Description("The name for basic authentication, or an API key."),
		service.NewStringField(fieldPassword).Default("").Secret().Description("Its password or secret."),
		service.NewStringEnumField(fieldSubjectStrategy, subjectStrategies...).Default(byTopic).Advanced().
			Description("What names a subject: the topic, as in `<topic>-value`, the schema's full name, or both. Choose one of the last two if tables share a topic."),
		service.NewTLSToggledField(fieldTLS),
	).Description("A registry with Confluent's API, for `encoding: avro`.")
}

// registry numbers Avro schemas.
type registry struct {
	client   *sr.Client
	strategy string
	// hosts names it in errors, which have none of its secrets.
	hosts   string
	secrets sink.Secrets
	log     *service.Logger
}

func readRegistry(fields *conf.Reader) *registry {
	r := &registry{strategy: fields.Choice(subjectStrategies, fieldSchemaRegistry, fieldSubjectStrategy), log: fields.Parsed().Resources().Logger()}
	user, password := fields.Trimmed(fieldSchemaRegistry, fieldUsername), fields.String(fieldSchemaRegistry, fieldPassword)
	var addresses, hosts []string
	for _, address := range readRegistryURLs(fields) {
		inURL, _ := address.User.Password()
		user, password = cmp.Or(user, address.User.Username()), cmp.Or(password, inURL)
		address.User = nil
		addresses, hosts = append(addresses, address.String()), append(hosts, address.Host)
	}
	r.hosts = strings.Join(hosts, ", ")
	// The URL says whether to use TLS, so a certificate that is given is used also without tls.enabled.
	tlsConfig, err := fields.Parsed().FieldTLS(fieldSchemaRegistry, fieldTLS)
	fields.Check(err, fieldSchemaRegistry, fieldTLS)
	options := []sr.ClientOpt{sr.URLs(addresses...), sr.UserAgent(outputName), sr.HTTPClient(&http.Client{
		Timeout: fields.Duration(time.Second, fieldTimeout),
		Transport: &http.Transport{
			Proxy:           http.ProxyFromEnvironment,
			TLSClientConfig: tlsConfig,
			IdleConnTimeout: time.Minute,
		},
		// A client that follows a 302 turns the POST into a GET with no body.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	})}
	if (user == "") != (password == "") {
		fields.Check(errors.New("a login needs both a username and a password"), fieldSchemaRegistry)
	}
	if user != "" {
		options = append(options, sr.BasicAuth(user, password))
		r.secrets = sink.Secrets{password, base64.StdEncoding.EncodeToString([]byte(user + ":" + password))}
	}
	r.client, err = sr.NewClient(options...)
	fields.Check(err, fieldSchemaRegistry)
	return r
}

func readRegistryURLs(fields *conf.Reader) (addresses []*url.URL) {
	list := fields.Trimmed(fieldSchemaRegistry, fieldURL)
	if list == "" {
		fields.Check(fmt.Errorf("%s: %s needs it, as in https://registry:8081", fieldEncoding, encodingAvro), fieldSchemaRegistry, fieldURL)
		return nil
	}
	for text := range strings.SplitSeq(list, ",") {
		address, err := sink.ParseURL(strings.TrimSpace(text))
		if err == nil && address.Scheme == "http" && fields.Bool(fieldSchemaRegistry, fieldTLS, "enabled") {
			err = errors.New("it starts with http://, which is never encrypted, and tls is enabled; write https://")
		}
		if err != nil {
			fields.Check(err, fieldSchemaRegistry, fieldURL)
			return nil
		}
		addresses = append(addresses, address)
	}
	return addresses
}

// subjectOf follows Confluent's TopicNameStrategy, RecordNameStrategy and TopicRecordNameStrategy.
func (r *registry) subjectOf(p *part) string {
	switch {
	case r.strategy == byRecord:
		return p.shape.Name()
	case r.strategy == byTopicAndRecord:
		return p.topic + "-" + p.shape.Name()
	case p.isKey:
		return p.topic + "-key"
	}
	return p.topic + "-value"
}

// register returns the bytes that start a record with the part's schema. It may widen the part's shape.
func (r *registry) register(ctx context.Context, p *part) (head []byte, err error) {
	subject := r.subjectOf(p)
	id, rescaled, err := r.find(ctx, subject, p)
	if err == nil && id == 0 {
		id, err = r.client.RegisterSchema(ctx, subject, sr.Schema{Schema: p.shape.Text()}, -1, -1)
	}
	if err == nil && id <= 0 {
		err = errNoRegistry
	}
	if err != nil {
		return nil, r.explain(subject, err)
	}
	if len(rescaled) > 0 {
		r.log.Warnf("In the new version of %s, %s has another scale, unit or type. Consumers that read each record by its own schema are right. "+
			"One that reads them all by a single version would misread the others.", subject, strings.Join(rescaled, ", "))
	}
	return new(sr.ConfluentHeader).AppendEncode(nil, id, nil)
}

// find returns the number of a schema that the subject has, as it does after a restart or in a replay.
// If it returns 0, the part's shape has been made to follow the latest version, and can be registered.
func (r *registry) find(ctx context.Context, subject string, p *part) (id int, rescaled []string, err error) {
	text := p.shape.Text()
	if id, err := r.lookUp(ctx, subject, text); err != nil || id != 0 {
		return id, nil, err
	}
	latest, err := r.client.SchemaByVersion(ctx, subject, latestVersion)
	if isUnregistered(err) {
		return 0, nil, nil
	}
	if err != nil {
		return 0, nil, err
	}
	rescaled = p.shape.Follow(latest.Schema.Schema)
	if followed := p.shape.Text(); followed != text {
		// Registering would find it too, but needs the right to write.
		if id, err := r.lookUp(ctx, subject, followed); err != nil || id != 0 {
			return id, nil, err
		}
	}
	return 0, rescaled, nil
}

// lookUp returns 0 for a schema that the subject lacks.
func (r *registry) lookUp(ctx context.Context, subject, text string) (int, error) {
	found, err := r.client.LookupSchema(ctx, subject, sr.Schema{Schema: text})
	if isUnregistered(err) {
		return 0, nil
	}
	return found.ID, err
}

func isUnregistered(err error) bool {
	answer, ok := errors.AsType[*sr.ResponseError](err)
	if !ok {
		return false
	}
	cause := answer.SchemaError()
	return cause == sr.ErrSubjectNotFound || cause == sr.ErrVersionNotFound || cause == sr.ErrSchemaNotFound
}

var errNoRegistry = errors.New("its answer is not a schema registry's")

// registryError is a request that failed. It has no secret in it.
type registryError struct {
	text    string
	lasting bool
	// ofSubject tells that other subjects may fare better.
	ofSubject bool
}

func (e *registryError) Error() string { return e.text }

func (r *registry) explain(subject string, err error) *registryError {
	if answer, ok := errors.AsType[*sr.ResponseError](err); ok {
		return r.explainAnswer(subject, answer)
	}
	_, unreachable := errors.AsType[*url.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	// The client's own errors quote the URL, and that for a malformed answer quotes the answer.
	cause, remedy, lasting := sink.WithoutQuoted(sink.NetworkCause(err).Error()), "it is tried again", false
	switch {
	case untrusted:
		remedy, lasting = "check the host's name, or give its authority's certificate in schema_registry.tls.root_cas_file", true
	case notTLS, errors.Is(err, http.ErrSchemeMismatch):
		remedy, lasting = "the port does not speak TLS, so check schema_registry.url", true
	case !unreachable:
		remedy = "check schema_registry.url"
	}
	return &registryError{text: r.secrets.Hide(fmt.Sprintf("cannot use the schema registry at %s: %s; %s", r.hosts, cause, remedy)), lasting: lasting}
}

func (r *registry) explainAnswer(subject string, answer *sr.ResponseError) *registryError {
	failed := &registryError{lasting: true}
	var remedy string
	switch status := answer.StatusCode; {
	case status == http.StatusConflict:
		failed.ofSubject = true
		remedy = "once its consumers can take the change, set the subject's compatibility to NONE, or write to a new topic. " +
			"If several tables share the topic, set schema_registry.subject_name_strategy: topic_record"
	case answer.SchemaError() == sr.ErrOperationNotPermitted:
		failed.ofSubject, remedy = true, "set the subject's mode to READWRITE"
	case status == http.StatusUnprocessableEntity:
		failed.ofSubject, remedy = true, "check the registry's rules and limits for schemas"
	case status == http.StatusUnauthorized:
		remedy = "check schema_registry.username and password"
	case status == http.StatusForbidden:
		failed.ofSubject, remedy = true, "grant the user the rights to read and write the subject"
	case status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
		failed.lasting, remedy = false, "it is tried again"
	default:
		remedy = "check that schema_registry.url is the address of a registry's API, with no redirect"
	}
	// Only a registry's own message is quoted. A proxy's page could hold anything.
	cause := strings.TrimSpace(fmt.Sprintf("%d %s", answer.StatusCode, http.StatusText(answer.StatusCode)))
	if answer.ErrorCode != 0 {
		cause += fmt.Sprintf(" (%.*s)", longestQuote, r.secrets.Hide(answer.Message))
	}
	failed.text = fmt.Sprintf("for the subject %s, the schema registry at %s answered %s; %s", subject, r.hosts, cause, remedy)
	return failed
}
