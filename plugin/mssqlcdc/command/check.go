package command

import (
	"fmt"
	"io"

	"github.com/urfave/cli/v2"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/command/internal/topology"
	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/admin"
)

func check(c *cli.Context, path string) error {
	p, err := openPipeline(c, path)
	if err != nil {
		return err
	}
	defer p.release(c.Context)

	var findings []admin.Finding
	if p.NoCache != nil {
		findings = append(findings, admin.Finding{Level: admin.Failure, Subject: "cache", Detail: p.NoCache.Error()})
	}
	found, subject := p.Check(c.Context)
	findings = append(findings, found...)
	findings = append(findings, findingsOf(p.config.Hazards(p.input))...)
	findings = append(findings, p.checkExactlyOnce()...)
	findings = append(findings, p.checkOutputs(c.Context, subject)...)

	failures := 0
	for _, finding := range findings {
		if finding.Level == admin.Failure {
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

func (p *pipeline) checkExactlyOnce() []admin.Finding {
	asked, faults := p.config.ExactlyOnce(p.input)
	if err := p.CheckExactlyOnce(); asked && err != nil {
		faults = append(faults, topology.Hazard{Path: p.input.Path, Detail: err.Error()})
	}
	return findingsOf(faults)
}

func findingsOf(hazards []topology.Hazard) (findings []admin.Finding) {
	for _, hazard := range hazards {
		level := admin.Failure
		if hazard.Possible {
			level = admin.Warning
		}
		findings = append(findings, admin.Finding{Level: level, Subject: hazard.Path, Detail: hazard.Detail})
	}
	return findings
}
