package topology

import (
	"fmt"
	"strings"
	"testing"

	_ "github.com/redpanda-data/benthos/v4/public/components/io"
	_ "github.com/redpanda-data/benthos/v4/public/components/pure"
	"github.com/redpanda-data/benthos/v4/public/service"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/change"
)

// shorthands keep each config on a line or two.
var shorthands = strings.NewReplacer(
	"CDC", "mssql_cdc: {connection_string: x, capture_instances: [t], checkpoint_cache: state}",
	"HTTP", "url: 'http://127.0.0.1', follow_redirects: false, backoff_on: [301, 302, 303, 307, 308]",
	"SPLIT", "pipeline: {processors: [split: {}]}\n",
	"DEDUPE", "dedupe: {cache: state, key: x}",
	"OUT", "{stdout: {}}",
)

// load also lints, so that no rule can rest on a field that Benthos does not have.
func load(t *testing.T, text string) (*Config, *Component) {
	t.Helper()
	if !strings.Contains(text, "input:") {
		text += "\ninput: {CDC}"
	}
	text = shorthands.Replace(text)
	require.NoError(t, service.NewStreamBuilder().SetYAML(text), text)
	config := &Config{}
	require.NoError(t, config.Add(text))
	return config, config.Inputs()[0]
}

func hazardsOf(t *testing.T, text string) (lines []string) {
	t.Helper()
	config, input := load(t, text)
	for _, hazard := range config.Hazards(input) {
		lines = append(lines, describe(hazard))
	}
	return lines
}

func describe(hazard Hazard) string {
	if hazard.Possible {
		return "maybe " + hazard.Path + ": " + hazard.Detail
	}
	return hazard.Path + ": " + hazard.Detail
}

func TestHazardsAreFoundWhereverTheyStand(t *testing.T) {
	for _, test := range []struct{ config, want string }{
		{"buffer: {memory: {}}", `buffer: the memory buffer`},
		{"buffer: {system_window: {size: 1s}}", `buffer: the system_window buffer`},
		{"pipeline: {processors: [DEDUPE]}", `pipeline.processors.0: dedupe`},
		{"input: {CDC, processors: [try: [DEDUPE]]}", `input.processors.0.try.0: dedupe`},
		{"input: {broker: {inputs: [resource: in]}, processors: [DEDUPE]}\ninput_resources: [{label: in, CDC}]", `input.processors.0: dedupe`},
		{"output: {stdout: {}, processors: [resource: once, resource: once]}\nprocessor_resources: [{label: once, DEDUPE}]", `processor_resources.0: dedupe`},
		{"pipeline: {processors: [cache: {resource: state, operator: add, key: x}]}", `maybe pipeline.processors.0: add fails`},
		{"pipeline: {processors: [bounds_check: {}]}", `pipeline.processors.0: bounds_check`},
		{"pipeline: {processors: [select_parts: {parts: [0]}]}", `pipeline.processors.0: select_parts`},
		{"pipeline: {processors: [group_by_value: {value: '${! @operation }'}]}", `maybe pipeline.processors.0: group_by_value`},
		{"pipeline: {processors: [group_by: [check: this.after.v > 1]]}", `maybe pipeline.processors.0: group_by `},
		{"input: {sequence: {sharded_join: {type: full-outer, id_path: id}, inputs: [CDC]}}", `input: sharded_join`},

		{"output: {drop_on: {error: true, output: OUT}}", `output: drop_on acknowledges`},
		{"output: {reject_errored: {drop_on: {error_patterns: [x], output: OUT}}}", `output.reject_errored: drop_on acknowledges`},
		{"output: {drop_on: {back_pressure: 1s, output: OUT}}", `output: drop_on gives up`},
		{"output: {fallback: [OUT, drop: {}]}", `output: it drops`},
		{"output: {file: {path: a, codec: all-bytes}}", `output: with the codec all-bytes`},
		{"output: {socket: {network: udp, address: '127.0.0.1:9'}}", `output: UDP`},
		{"output: {socket: {network: tcp, address: '127.0.0.1:9'}}", `maybe output: socket counts`},
		{"output: {subprocess: {name: cat}}", `maybe output: subprocess counts`},
		{"output: {sync_response: {}}", `output: this input takes no response`},
		{"output: {dynamic: {}}", `maybe output: any caller`},

		{"output: {http_client: {url: x}}", `output: http_client follows a redirect.*follow_redirects: false and backoff_on`},
		{"output: {http_client: {url: x, backoff_on: [301, 302, 303, 307, 308]}}", `output: http_client follows a redirect`},
		{"output: {resource: web}\noutput_resources: [{label: web, http_client: {url: x, follow_redirects: false}}]", `output_resources.0: http_client takes a redirect`},
		{"output: {http_client: {HTTP, successful_on: [409, 503]}}", `output: successful_on .* 503`},

		{"output: {http_client: {HTTP, batching: {count: 10}}}", `output: its batching has no period`},
		{"output: {broker: {outputs: [OUT], batching: {byte_size: 1000}}}", `output: its batching has no period`},
		{"input: {batched: {child: {CDC}, policy: {check: 'this.last'}}}", `input: its batching has no period`},
		{"input: {broker: {inputs: [CDC], batching: {count: 2}}}", `input: its batching has no period`},

		{"SPLIToutput: {http_client: {HTTP}}", `output: split \(pipeline.processors.0\).*max_in_flight to 1`},
		{"output: {http_client: {HTTP, batching: {period: 1s, processors: [processors: [split: {}]]}}}", `output: split .*max_in_flight to 1`},
		{"SPLIToutput: {switch: {cases: [{check: this.a, output: OUT}, output: {cache: {target: state}}]}}", `output.switch.cases.1.output: split`},
		{"SPLIToutput: {retry: {output: OUT}}", `output: split .*retries a failed one`},
		{"SPLIToutput: {broker: {outputs: [OUT]}}", `output: split .*retries a failed one`},
		{"SPLIToutput: {switch: {retry_until_success: true, cases: [{check: this.a, output: OUT}, output: OUT]}}", `output: split .*retries a failed one`},
		{"SPLIToutput: {broker: {pattern: round_robin, copies: 2, outputs: [OUT]}}", `output: split .*side by side`},
		{"input: {CDC, processors: [split: {}]}\npipeline: {processors: [noop: {}]}", `input.processors.0: split .*threads`},

		{"cache_resources: [{label: state, memory: {}}]", `maybe cache_resources.0: the memory cache "state" forgets`},
		{"cache_resources: [{label: state, lru: {}}]", `maybe cache_resources.0: the lru cache`},
		{"cache_resources: [{label: state, ttlru: {}}]", `maybe cache_resources.0: the ttlru cache`},
		{"cache_resources: [{label: state, multilevel: [a, state]}, {label: a, lru: {}}]", `maybe cache_resources.0: the multilevel cache`},
	} {
		found := hazardsOf(t, test.config)
		if assert.Len(t, found, 1, test.config) {
			assert.Regexp(t, "^"+test.want, found[0], test.config)
		}
	}
}

func TestSafeFormsRaiseNoAlarm(t *testing.T) {
	for _, config := range []string{
		"buffer: {none: {}}",
		"output: {http_client: {HTTP, successful_on: [409]}}",
		"output: {http_client: {url: x, follow_redirects: false, backoff_on: [301, 302], drop_on: [303, 307, 308]}}",
		"output: {http_client: {HTTP, batching: {count: 10, period: 1s}}}",
		"output: {http_client: {HTTP, batching: {count: 1}}}",
		"SPLIToutput: {fallback: [http_client: {HTTP, max_in_flight: 1}, file: {path: refused}]}",
		"SPLIToutput: {broker: {pattern: fan_out_fail_fast, outputs: [OUT, OUT]}}",
		"output: {retry: {output: {stdout: {}, processors: [split: {}]}}}",
		"output: {broker: {outputs: [{stdout: {}, processors: [split: {}]}, http_client: {HTTP}]}}",
		"input: {CDC, processors: [split: {}]}\npipeline: {threads: 1, processors: [noop: {}]}",
		"pipeline: {processors: [branch: {processors: [split: {}]}]}\noutput: {http_client: {HTTP}}",
		"pipeline: {processors: [group_by_value: {value: 'a-${! @table }-${! this.key.id }'}, archive: {format: lines}]}\noutput: {http_client: {HTTP}}",
		"pipeline: {processors: [mapping: 'root = json().from_all()', select_parts: {parts: [0]}]}",
		"output: {switch: {cases: [{check: this.a, output: OUT}, output: {drop: {}}]}}",
		"output: {drop_on: {error: false, output: OUT}}",
		"output: {file: {path: '${! uuid_v4() }', codec: all-bytes}}",
		"input: {broker: {inputs: [CDC, {stdin: {}, processors: [DEDUPE]}]}}",
		"processor_resources: [{label: unused, DEDUPE}]",
		"output: {resource: a}\noutput_resources: [{label: a, reject_errored: {resource: a}}]",
		"cache_resources: [{label: state, file: {directory: .}}, {label: other, memory: {}}]",
		"cache_resources: [{label: state, multilevel: [a, b]}, {label: a, lru: {}}, {label: b, file: {directory: .}}]",
		"input: {mssql_cdc: {connection_string: x, capture_instances: [t], checkpoint_cache: state, stop_at: latest}}\ncache_resources: [{label: state, memory: {}}]",
	} {
		assert.Empty(t, hazardsOf(t, config), config)
	}
}

func TestRoutesTellWhichTablesReachAnOutput(t *testing.T) {
	var tables []change.Table
	for _, name := range []string{"a", "b", "c"} {
		tables = append(tables, change.Table{Schema: "dbo", Name: name, Stream: change.Stream{Format: change.Envelope}})
	}
	const mapping = "processors: [mapping: 'root = this']"
	cases := func(list string) string { return "output: {switch: {cases: [" + list + "]}}" }
	// Each route lists its certain tables, and after a ? the possible ones.
	for config, want := range map[string]string{
		"SPLIToutput: OUT":                                                                                                     "abc?",
		"pipeline: {" + mapping + "}\noutput: OUT":                                                                             "?abc",
		"input: {CDC, " + mapping + "}\noutput: OUT":                                                                           "?abc",
		"output: {broker: {outputs: [OUT, {stdout: {}, " + mapping + "}]}}":                                                    "abc? ?abc",
		"output: {fallback: [resource: r, resource: r]}\noutput_resources: [{label: r, drop: {}}]":                             "abc?",
		cases(`{check: '@table == "a"', output: OUT}, output: OUT`):                                                            "a? bc?",
		cases(`{check: '["dbo.a", "dbo.c"].contains(this.table)', continue: true, output: OUT}, output: OUT`):                  "ac? abc?",
		cases(`{check: 'meta("table").uppercase() != "B" && @operation == "delete"', output: OUT}, output: OUT`):               "ac? abc?",
		cases(`{check: '@table == "a"', output: OUT}, {check: this.after.v > 1, output: OUT}, output: OUT`):                    "a? ?bc ?bc",
		cases(`{check: 'env("T") == @table', output: OUT}, output: OUT`):                                                       "?abc ?abc",
		"pipeline: {" + mapping + "}\n" + cases(`{check: '@table == "a"', output: OUT}, {check: 'false', output: OUT}`):        "?abc ?abc",
		cases(`{check: '@table == "a"', output: OUT}, {check: '@table == "b"', output: OUT}`):                                  "a? b? maybe output: no case takes some changes of dbo.c, so they are dropped",
		`output: {switch: {strict_mode: true, cases: [{check: '@table == "a"', output: OUT}, {check: 'false', output: OUT}]}}`: "a? ? output: no case takes some changes of dbo.b, dbo.c, so strict_mode rejects them for ever",
	} {
		loaded, input := load(t, config)
		routes, hazards := loaded.Routes(input, tables)
		var got []string
		for _, route := range routes {
			got = append(got, fmt.Sprintf("%s?%s", namesOf(route.Certain), namesOf(route.Possible)))
		}
		for _, hazard := range hazards {
			harm, _, _ := strings.Cut(describe(hazard), ". ")
			got = append(got, harm)
		}
		assert.Equal(t, want, strings.Join(got, " "), config)
	}
}

func namesOf(tables []change.Table) (names string) {
	for _, table := range tables {
		names += table.Name
	}
	return names
}

func TestOnlyAPlainWayToOneOutputIsDirect(t *testing.T) {
	for config, want := range map[string]bool{
		"output: OUT":      true,
		"SPLIToutput: OUT": false,
		"pipeline: {processors: [log: {message: x}]}\noutput: {reject_errored: {resource: r}}\noutput_resources: [{label: r, http_client: {HTTP}}]": true,
		"pipeline: {processors: [mapping: 'root = this']}\noutput: OUT":                                                                             false,
		"output: {http_client: {HTTP, batching: {period: 1s, processors: [archive: {format: lines}]}}}":                                             false,
		"output: {reject_errored: {stdout: {}, processors: [archive: {format: lines}]}}":                                                            false,
		"output: {broker: {pattern: fan_out_sequential_fail_fast, outputs: [OUT, OUT]}}":                                                            false,
		"input: {broker: {inputs: [CDC]}}\noutput: OUT":                                                                                             false,
	} {
		loaded, _ := load(t, config)
		assert.Equal(t, want, loaded.IsDirect(), config)
	}
}
