package kafka

import (
	"context"
	"net/http"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/internal/sink/link"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// checkSchemas returns what the schema registry would refuse of rows that no mapping changes, and registers nothing.
// The error is for the registry as a whole.
func (r *recorder) checkSchemas(ctx context.Context, routes []route) (refusals []link.Refusal, err error) {
	e := r.encoder
	if e == nil || e.registry == nil {
		return nil, nil
	}
	if len(routes) == 0 {
		// No topic is known, and any subject will do to try the address and the login.
		if _, err := e.registry.client.SchemaByVersion(ctx, outputName, latestVersion); err != nil && !isUnregistered(err) {
			if failed := e.registry.explain(outputName, err); !failed.ofSubject {
				return nil, encodingFailure(nil, "", failed)
			}
		}
	}
	asked := map[recordKind]bool{}
	for _, route := range routes {
		kind := kindOf(route.topic, route.table, route.op())
		if asked[kind] {
			continue
		}
		asked[kind] = true
		parts, err := e.expectedParts(kind)
		if err != nil {
			return nil, err
		}
		for _, p := range parts {
			failed := e.registry.check(ctx, p)
			if failed == nil {
				continue
			}
			if !failed.ofSubject {
				return nil, encodingFailure(nil, "", failed)
			}
			refusals = append(refusals, encodingFailure(route.table, "", failed).Refusal)
			break
		}
	}
	return refusals, nil
}

// op returns an operation of the messages that take the route.
func (r route) op() change.Op {
	switch {
	case !r.notice:
		return change.Insert
	case r.table.Stream.Transactions && !strings.HasSuffix(r.topic, ".notices"):
		return change.Begin
	}
	return change.Gap
}

func (e *encoder) expectedParts(kind recordKind) ([]*part, error) {
	schemas := e.newSchemas(kind)
	parts := []*part{&schemas.key, &schemas.value}
	if kind.table == nil {
		return parts, nil
	}
	if e.ownKeys || len(kind.table.Key) == 0 {
		parts = parts[1:]
	}
	for _, p := range parts {
		if err := p.shape.Expect(); err != nil {
			return nil, err
		}
	}
	return parts, nil
}

// check gives the error that register would, as far as the registry tells without a write.
func (r *registry) check(ctx context.Context, p *part) *registryError {
	subject := r.subjectOf(p)
	id, _, err := r.find(ctx, subject, p)
	if err != nil {
		return r.explain(subject, err)
	}
	if id != 0 {
		return nil
	}
	// Writing needs no right to read the mode, so a failure only leaves it unknown.
	if mode := r.client.Mode(sr.WithParams(ctx, sr.DefaultToGlobal), subject)[0]; mode.Err == nil && mode.Mode != sr.ModeReadWrite {
		return r.explain(subject, &sr.ResponseError{
			StatusCode: http.StatusUnprocessableEntity, ErrorCode: sr.ErrOperationNotPermitted.Code, Message: "its mode is " + mode.Mode.String(),
		})
	}
	verdict, err := r.client.CheckCompatibility(sr.WithParams(ctx, sr.Verbose), subject, allVersions, sr.Schema{Schema: p.shape.Text()})
	switch {
	case isUnregistered(err):
	case err != nil:
		return r.explain(subject, err)
	case !verdict.Is:
		return r.explain(subject, &sr.ResponseError{
			StatusCode: http.StatusConflict, ErrorCode: sr.ErrIncompatibleSchema.Code, Message: "the schema is incompatible: " + strings.Join(verdict.Messages, " "),
		})
	}
	return nil
}
