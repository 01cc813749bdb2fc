package main

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite docs/reference.md")

func TestReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/reference.md"
	environment := service.GlobalEnvironment()
	page := "# Component reference\n\nWhat `connect` adds to Benthos. `make docs` writes this page from the config specs. " +
		"`connect list` names Benthos's own components, and `connect create` prints their settings.\n"
	for _, kind := range []struct {
		walk  func(func(string, *service.ConfigView))
		names []string
	}{
		{environment.WalkInputs, []string{"mssql_cdc"}},
		{environment.WalkOutputs, []string{"cdc_file", "cdc_http", "cdc_kafka", "cdc_postgres", "cdc_s3"}},
		{environment.WalkCaches, []string{"postgres", "redis"}},
		{environment.WalkMetrics, []string{"prometheus"}},
	} {
		sections := make([]string, len(kind.names))
		kind.walk(func(name string, view *service.ConfigView) {
			if i := slices.Index(kind.names, name); i >= 0 {
				sections[i] = section(t, view)
			}
		})
		require.NotContains(t, sections, "", "a component of %v is not in the binary", kind.names)
		page += strings.Join(sections, "")
	}

	if *update {
		require.NoError(t, os.WriteFile(path, []byte(page), 0o644))
	}
	current, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, page, string(current), "run make docs")
}

func section(t *testing.T, view *service.ConfigView) string {
	data, err := view.TemplateData()
	require.NoError(t, err)
	text := fmt.Sprintf("\n## `%s` %s\n\n%s\n", data.Name, data.Type, strings.TrimSpace(data.Summary+" "+strings.TrimSpace(data.Description)))
	if len(data.Fields) > 0 {
		text += "\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n"
	}
	for _, field := range data.Fields {
		// The first sentence says enough of Benthos's shared TLS fields.
		meaning := strings.Join(strings.Fields(field.Description), " ")
		if first, _, more := strings.Cut(meaning, ". "); more && strings.HasPrefix(field.FullName, "tls") {
			meaning = first + "."
		}
		if len(field.Options) > 0 {
			meaning += " One of `" + strings.Join(field.Options, "`, `") + "`."
		}
		if field.IsSecret {
			meaning += " A secret."
		}
		if field.IsInterpolated {
			meaning += " Takes `${! … }`."
		}
		byDefault := ""
		if field.DefaultMarshalled != "" {
			byDefault = "`" + field.DefaultMarshalled + "`"
		}
		text += fmt.Sprintf("| `%s` | %s | %s | %s |\n", field.FullName, field.Type, byDefault, strings.ReplaceAll(meaning, "|", `\|`))
	}
	return text
}
