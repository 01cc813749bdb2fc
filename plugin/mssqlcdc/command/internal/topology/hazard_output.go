package topology

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
)

// outputs surveys the last output on a way, and those inside it.
func (s *survey) outputs(way []*Component, splitter *Component) {
	output := way[len(way)-1]
	inside := s.config.inside(output, kindOutput, way)
	splitter = cmp.Or(splitter, s.processors(s.config.stepsOf(output)))
	s.batching(output)
	s.output(output, inside)
	if cause, remedy := overtaking(output, len(inside)); splitter != nil && cause != "" {
		s.certain(output, "%s (%s) makes several batches of one, and %s, so changes are reordered. %s, or take %[1]s out.", splitter.Name, splitter.Path, cause, remedy)
	}
	for _, child := range inside {
		s.outputs(append(slices.Clone(way), child), splitter)
	}
}

// overtaking says how an output lets a batch pass an earlier one, if it does.
func overtaking(output *Component, inside int) (cause, remedy string) {
	const (
		retries  = "this output retries a failed one after later ones"
		moveDown = "Move it into the processors of the outputs inside this one"
	)
	fields := read(output, struct {
		MaxInFlight  int `yaml:"max_in_flight"`
		Copies       int
		Pattern      string
		UntilSuccess bool `yaml:"retry_until_success"`
	}{MaxInFlight: defaultInFlight[output.Name], Copies: 1, Pattern: "fan_out"})
	switch {
	case output.Name == "retry", fields.UntilSuccess:
		return retries, moveDown
	case output.Name == "broker" && (fields.Pattern == "fan_out" || fields.Pattern == "fan_out_sequential"):
		return retries, moveDown
	case (fields.Pattern == "round_robin" || fields.Pattern == "greedy") && inside*fields.Copies > 1:
		return "this broker writes them side by side", moveDown
	case fields.MaxInFlight > 1 && output.Name != "cdc_s3": // its objects are named by position
		return "this output writes several at once", "Set its max_in_flight to 1"
	}
	return "", ""
}

var defaultInFlight = map[string]int{"http_client": 64, "cache": 64}

func (s *survey) output(output *Component, inside []*Component) {
	switch output.Name {
	case "drop_on":
		s.dropOn(output)
	case "fallback":
		if len(inside) > 1 && inside[len(inside)-1].Name == "drop" {
			s.certain(output, "it drops the changes that its other outputs reject, also while they are down. End it with cdc_file instead, or take it out: the input sends a rejected batch again.")
		}
	case "http_client":
		s.httpClient(output)
	case "file":
		fields := read(output, struct{ Path, Codec string }{})
		if fields.Codec == "all-bytes" && !strings.Contains(fields.Path, "${!") {
			s.certain(output, "with the codec all-bytes each message overwrites the last. Use the codec lines.")
		}
	case "socket":
		if read(output, struct{ Network string }{}).Network == "udp" {
			s.certain(output, "UDP loses and reorders messages, and reports neither. Use cdc_http or cdc_kafka.")
		} else {
			s.unconfirmed(output)
		}
	case "websocket", "subprocess", "http_server":
		s.unconfirmed(output)
	case "sync_response":
		s.certain(output, "this input takes no response, so sync_response drops every change. Choose another output.")
	case "dynamic":
		s.possible(output, "any caller of the HTTP server can remove its outputs, or add one and read the changes. Use a broker, or set http.basic_auth.")
	}
}

func (s *survey) unconfirmed(output *Component) {
	s.possible(output, "%s counts a change as delivered once it is written, so those on their way are lost if the receiver fails. cdc_http and cdc_kafka wait for an answer.", output.Name)
}

func (s *survey) dropOn(output *Component) {
	fields := read(output, struct {
		Error        bool
		Patterns     []string `yaml:"error_patterns"`
		BackPressure string   `yaml:"back_pressure"`
	}{})
	switch {
	case fields.Error || len(fields.Patterns) > 0:
		s.certain(output, "drop_on acknowledges a whole batch that was not delivered. Take it out: the input sends a rejected batch again. "+
			"To set refused rows aside, use cdc_http's dead_letter_file or cdc_postgres's on_reject.")
	case fields.BackPressure != "":
		s.certain(output, "drop_on gives up on a write that can still arrive, after later ones. Take it out, and set the timeout of the output inside it.")
	}
}

var redirects = []int{http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect, http.StatusPermanentRedirect}

func (s *survey) httpClient(output *Component) {
	fields := read(output, struct {
		Follow       bool  `yaml:"follow_redirects"`
		BackoffOn    []int `yaml:"backoff_on"`
		DropOn       []int `yaml:"drop_on"`
		SuccessfulOn []int `yaml:"successful_on"`
	}{Follow: true})
	const safe = "Use cdc_http, or set both follow_redirects: false and backoff_on: [301, 302, 303, 307, 308, 429]."
	// Despite its name, a status in drop_on is a rejection.
	rejected := slices.Concat(fields.BackoffOn, fields.DropOn)
	switch {
	case fields.Follow:
		s.certain(output, "http_client follows a redirect with an empty GET, and acknowledges the change. %s", safe)
	case slices.ContainsFunc(redirects, func(status int) bool { return !slices.Contains(rejected, status) }):
		s.certain(output, "http_client takes a redirect for success, and acknowledges the change. %s", safe)
	}
	for _, status := range fields.SuccessfulOn {
		// A consumer may well answer 409 to a repeat, or 404 and 410 to a repeated delete.
		harmless := status/100 == 2 || slices.Contains([]int{http.StatusNotModified, http.StatusNotFound, http.StatusConflict, http.StatusGone}, status)
		if !harmless && !slices.Contains(rejected, status) {
			s.certain(output, "successful_on acknowledges a change that was answered with %d. Take that status out.", status)
		}
	}
}
