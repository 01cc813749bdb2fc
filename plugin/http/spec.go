// Package http adds the cdc_http output.
package http

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/redpanda-data/benthos/v4/public/service"
	"golang.org/x/net/http/httpguts"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/conf"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
)

const (
	outputName = "cdc_http"

	fieldURL            = "url"
	fieldHeaders        = "headers"
	fieldTLS            = "tls"
	fieldPer            = "per"
	fieldDeadLetterFile = "dead_letter_file"
	fieldTimeout        = "timeout"

	perBatch   = "batch"
	perMessage = "message"
)

func init() {
	service.MustRegisterBatchOutput(outputName, spec(),
		func(parsed *service.ParsedConfig, resources *service.Resources) (service.BatchOutput, service.BatchPolicy, int, error) {
			s, err := parseSettings(parsed)
			if err != nil {
				return nil, service.BatchPolicy{}, 0, err
			}
			link.AskForOrigins(resources)
			log := resources.Logger()
			return sink.Reporting(sink.Name(outputName, resources), newOutput(s, log), log), service.BatchPolicy{}, 1, nil
		})
	sink.RegisterInspector(outputName, func(fields string, _ *service.Resources) (sink.Inspector, error) {
		parsed, err := spec().ParseYAML(fields, nil)
		if err != nil {
			return nil, err
		}
		s, err := parseSettings(parsed)
		return inspector{s}, err
	})
}

func spec() *service.ConfigSpec {
	return service.NewConfigSpec().
		Categories("Network").
		Summary("Posts messages of any shape to an HTTP endpoint, in order.").
		Description("Only a 2xx answer counts as delivered, and no redirect is followed. Each request has an `Idempotency-Key` header, which is the same on a resend.").
		Fields(
			service.NewStringField(fieldURL).Secret().Description("The endpoint.").Example("https://example.com/changes"),
			service.NewStringMapField(fieldHeaders).Default(map[string]any{}).Secret().
				Description("Headers of every request.").Example(map[string]any{"Authorization": "Bearer ${TOKEN}"}),
			service.NewStringEnumField(fieldPer, perBatch, perMessage).Default(perBatch).
				Description("`batch` posts many messages as one JSON array. `message` posts each as it is."),
			service.NewStringField(fieldDeadLetterFile).Default("").
				Description("A file for the messages that the endpoint refuses with 400 or 422. Without it, such a message holds up the pipeline."),
			service.NewDurationField(fieldTimeout).Default("30s").Advanced().Description("How long one request may take before it is sent again."),
			service.NewTLSToggledField(fieldTLS),
		)
}

// settings is a checked config.
type settings struct {
	url     *url.URL
	headers http.Header
	// tls is nil for the defaults.
	tls            *tls.Config
	perMessage     bool
	deadLetterFile string
	timeout        time.Duration
}

func parseSettings(parsed *service.ParsedConfig) (settings, error) {
	fields := conf.NewReader(parsed)
	s := settings{
		perMessage:     fields.Choice([]string{perBatch, perMessage}, fieldPer) == perMessage,
		deadLetterFile: fields.String(fieldDeadLetterFile),
		timeout:        fields.Duration(time.Millisecond, fieldTimeout),
	}
	var err error
	// The URL says whether to use TLS, so a certificate that is given is used also without tls.enabled.
	s.tls, err = parsed.FieldTLS(fieldTLS)
	fields.Check(err, fieldTLS)
	s.url, err = parseURL(fields.Trimmed(fieldURL))
	fields.Check(err, fieldURL)
	if err == nil && s.url.Scheme == "http" && fields.Bool(fieldTLS, "enabled") {
		fields.Check(errors.New("it starts with http://, which is never encrypted, and tls is enabled; write https://"), fieldURL)
	}
	s.headers, err = parseHeaders(fields.StringMap(fieldHeaders))
	fields.Check(err, fieldHeaders)
	fields.Check(checkStatic(s.deadLetterFile), fieldDeadLetterFile)
	return s, fields.Err()
}

// parseURL never quotes the URL: a token can be in its login, its path or its query.
func parseURL(text string) (*url.URL, error) {
	if err := checkStatic(text); err != nil {
		return nil, err
	}
	return sink.ParseURL(text)
}

func parseHeaders(texts map[string]string) (http.Header, error) {
	headers := http.Header{}
	for name, value := range texts {
		// A secret that was read from a file ends in a newline.
		value = strings.TrimSpace(value)
		switch {
		case !httpguts.ValidHeaderFieldName(name):
			// It may be a whole line, with the secret.
			return nil, errors.New("a name has a space, a colon or the like; write {Name: value}")
		case !httpguts.ValidHeaderFieldValue(value):
			return nil, fmt.Errorf("the value of %s has a line break or a control character; take that out", name)
		case strings.EqualFold(name, idempotencyKey):
			return nil, fmt.Errorf("each request gets its own %s; take it out", idempotencyKey)
		}
		if err := checkStatic(value); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		headers.Set(name, value)
	}
	return headers, nil
}

func checkStatic(text string) error {
	if strings.Contains(text, "${!") {
		return errors.New("it is the same for every message, so it takes no ${! … }; put the value in the message, or use a switch output")
	}
	return nil
}

// origin is all that errors tell of the URL.
func (s settings) origin() string { return s.url.Scheme + "://" + s.url.Host }
