package sqlserver

import (
	"context"
	"fmt"
	"strings"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/stop"
)

// Before KB3030352 a change table has no __$command_id. Then every read path, the net function too, can put a key's
// insert ahead of its delete: after UPDATE t SET id = id + 1, a copy has one row of three.

const (
	// lastBoxedEdition is the highest EngineEdition that is not Azure's, where the version always reads 12.0.
	lastBoxedEdition = 4
	version2016      = 13
	// The builds of SQL Server 2016 that first have the fix, and that of Service Pack 1, which lacks it.
	buildCU5, buildSP1, buildSP1CU2 = 2197, 4001, 4422
)

// requireBuild refuses a server by its ProductVersion. One that is not understood passes.
func requireBuild(edition int64, version string) error {
	var major, minor, build int
	parts, _ := fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &build)
	switch {
	case parts < 3, edition > lastBoxedEdition, major > version2016:
		return nil
	case major == version2016 && (build >= buildSP1CU2 || build >= buildCU5 && build < buildSP1):
		return nil
	}
	return stop.Faultf("the server is build %s, and the input needs SQL Server 2016 with the fix KB3030352, or a later version. Without it changes are recorded "+
		"out of order, and a copy would lose rows. Install SQL Server 2016 Service Pack 2 or later (the fix came with CU5 and SP1 CU2).", version)
}

const commandID = "__$command_id"

// requireCommandID probes the change table. It needs no grant, since the server resolves names before it checks permissions.
func (c *Client) requireCommandID(ctx context.Context, s *Source) error {
	err := ask(ctx, c.readers, "SELECT TOP (0) c."+QuoteName(commandID)+" FROM "+s.changeTable()+" AS c;", nil, func(*reply) error { return nil })
	if Refused(err) && !lacksCommandID(err) {
		return nil
	}
	return err
}

func lacksCommandID(err error) bool {
	return raised(err, errInvalidColumn) && strings.Contains(err.Error(), commandID)
}

func (s *Source) explainNoCommandID() error {
	return stop.Faultf("%s: its change table lacks %s, which the fix KB3030352 adds. Without it changes are recorded out of order, and a copy would lose rows. "+
		"Patch the server. If it is patched, the upgrade missed this database, as it does in an availability group: "+
		"run sys.sp_vupgrade_replication in master on the primary, or create the instance anew.", s.Name, commandID)
}
