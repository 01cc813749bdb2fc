package awsconf

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// ErrorCode is empty unless the store has answered.
func ErrorCode(err error) string {
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		return answer.ErrorCode()
	}
	return ""
}

// HTTPStatus is 0 unless the store has answered.
func HTTPStatus(err error) int {
	if answer, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		return answer.HTTPStatusCode()
	}
	return 0
}

// Action is a kind of request, as an error names it.
type Action struct{ doing, permission string }

// The actions.
var (
	Uploading = Action{"uploading to", "s3:PutObject"}
	Reading   = Action{"reading", "s3:GetObject"}
	Listing   = Action{"listing", "s3:ListBucket"}
	Removing  = Action{"removing from", "s3:DeleteObject"}
)

// Explain turns a failed request for a table's folder into a refusal. It names the table only if another might have worked.
func (b *Bucket) Explain(action Action, table *change.Table, folder string, err error) *sink.Error {
	cause := sink.NetworkCause(err)
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		// The SDK's wrapping buries the store's answer behind request IDs.
		cause = answer
	}
	because := func(where, remedy string) error {
		return b.secrets.HideIn(fmt.Errorf("%s %s: %w; %s", action.doing, b.URL(where), cause, remedy))
	}
	switch ErrorCode(err) {
	case "":
		if errors.Is(err, context.DeadlineExceeded) {
			return sink.Fail(nil, "", because("", "if the store is only slow, raise "+fieldTimeout))
		}
		if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			return sink.Refuse(nil, "", because("", "check the endpoint, or name its authority's certificate in AWS_CA_BUNDLE"))
		}
		return sink.Fail(nil, "", because("", "check the endpoint, the network and that there are credentials"))
	case "NoSuchBucket", "InvalidBucketName":
		return sink.Refuse(nil, "", because("", "create the bucket, or correct its name"))
	case "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken":
		return sink.Refuse(nil, "", because("", "check the credentials"))
	case "PermanentRedirect", "AuthorizationHeaderMalformed":
		return sink.Refuse(nil, "", because("", "set "+fieldRegion+" to the bucket's"))
	case "RequestTimeTooSkewed":
		return sink.Refuse(nil, "", because("", "set this machine's clock"))
	case "AccessDenied":
		return sink.Refuse(table, "", because(folder, "grant "+action.permission+" on the prefix"))
	case "EntityTooLarge":
		return sink.Refuse(table, "", because(folder, "lower the input's batch.bytes"))
	case "KeyTooLongError":
		return sink.Refuse(table, "", because(folder, "shorten prefix"))
	case "RequestTimeout", "BadDigest", "IncompleteBody", "ConditionalRequestConflict", "OperationAborted":
		return sink.Fail(nil, "", because("", "it is tried again"))
	}
	status := HTTPStatus(err)
	if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout {
		return sink.Fail(nil, "", because("", "it is tried again"))
	}
	return sink.Refuse(nil, "", because("", "check the endpoint and the bucket's policy"))
}
