package command

import (
	"fmt"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/command/internal/topology"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/capture"
)

func check(c *cli.Context, path string) error {
	p, err := openPipeline(c, path)
	if err != nil {
		return err
	}
	defer p.release(c.Context)

	var findings []capture.Finding
	if p.NoCache != nil {
		findings = append(findings, capture.Finding{Level: capture.Failure, Subject: "cache", Detail: p.NoCache.Error()})
	}
	findings = append(findings, p.Check(c.Context)...)
	findings = append(findings, findingsOf(p.config.Hazards(p.input))...)

	failures := 0
	for _, finding := range findings {
		if finding.Level == capture.Failure {
			failures++
		}
	}
	if err := show(c, findings, func(w io.Writer) {
		for _, finding := range findings {
			row(w, string(finding.Level), finding.Subject, finding.Detail)
		}
	}); err != nil || failures == 0 {
		return err
	}
	return fmt.Errorf("%d of the checks failed", failures)
}

func findingsOf(hazards []topology.Hazard) (findings []capture.Finding) {
	for _, hazard := range hazards {
		level := capture.Failure
		if hazard.Possible {
			level = capture.Warning
		}
		findings = append(findings, capture.Finding{Level: level, Subject: hazard.Path, Detail: hazard.Detail})
	}
	return findings
}
