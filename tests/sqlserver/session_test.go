package sqlserver

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPreparedBatchNeedsNoGrantAndOutlastsItsRequest(t *testing.T) {
	db := empty(t)
	handle := db.reader.rows(`DECLARE @handle int;
EXEC sys.sp_prepare @handle OUTPUT, N'@bytes varbinary(max), @n int', N'SET NOCOUNT ON; IF @n > 0 SELECT DATALENGTH(@bytes) + @n;'; SELECT @handle;`)
	require.Len(t, handle, 1)
	db.reader.expect("SET XACT_ABORT ON; EXEC sys.sp_execute "+handle[0]+", 0x0102, 40;", "42")
	db.admin.expectError(8179, "EXEC sys.sp_execute "+handle[0]+", 0x0102, 40;")
}

func TestTextsThatArePassedAsParametersRunInOrder(t *testing.T) {
	db := empty(t)
	const outer = `EXEC sys.sp_executesql @p1, N'@n bigint', @p2; SELECT 0; EXEC sys.sp_executesql @p3, N'@n bigint', @p4;`
	assert.Equal(t, []string{"2", "0", "6"}, db.reader.rows(outer, "SELECT @n + 1;", 1, "SELECT @n * 2;", 3))
}

// The input does not reset its connections, and relies on this for the limit on values that each read sets.
func TestSettingEndsWithARequestThatHasParameters(t *testing.T) {
	db := empty(t)
	const long = "SELECT CAST('0123456789' AS varchar(max))"
	assert.Equal(t, []string{"0123"}, db.reader.rows("SET TEXTSIZE 4; "+long, "unused"))
	db.reader.expect(long, "0123456789")
}
