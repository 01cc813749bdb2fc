package sqlserver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/benthosmssqlcdc/benthos-mssql-cdc/plugin/mssqlcdc/internal/retry"
)

// ErrLocked tells that another session holds the lock.
var ErrLocked = errors.New("another reader holds the checkpoint")

// LockPulse is how often WithLock confirms a lock.
const LockPulse = 500 * time.Millisecond

// Lock names the application locks of a reader, which need no grant.
type Lock struct {
	// Name is held by one session alone. Group is shared, and shows that sessions with other Names are there.
	Name, Group string
}

// Confirmation tells that a lock is held.
type Confirmation struct {
	// Asked is our clock before the request, and Now the server's.
	Asked, Now time.Time
	// Others tells that another session was in the lock's Group when it was taken.
	Others bool
}

// WithLock takes a lock, and keeps it until ctx ends or the connection fails. It calls
// confirmed when it has the lock, and then once in every LockPulse. It always returns an error.
func (c *Client) WithLock(ctx context.Context, lock Lock, confirmed func(Confirmation) error) error {
	if shared := c.server.shared; shared != nil {
		return shared.locks.with(ctx, c.server, lock, confirmed)
	}
	// The wait gives the server time to notice that a previous holder has gone.
	const acquire = `DECLARE @result int;
EXEC @result = sys.sp_getapplock @Resource = @name, @LockMode = 'Exclusive', @LockOwner = 'Session', @LockTimeout = 2000;
IF @result >= 0 EXEC sys.sp_getapplock @Resource = @group, @LockMode = 'Shared', @LockOwner = 'Session', @LockTimeout = 2000;
SELECT @result, SYSDATETIMEOFFSET(), APPLOCK_TEST('public', @group, 'Exclusive', 'Session');`
	const hold = `SELECT CASE WHEN APPLOCK_MODE('public', @name, 'Session') = 'Exclusive' THEN 0 ELSE -1 END, SYSDATETIMEOFFSET();`

	return c.control.lend(ctx, func(conn connection) error {
		var confirmation Confirmation
		// The locks belong to the session, and must not outlast this call. A standby that was refused them keeps its connection.
		refused := false
		defer func() {
			if !refused {
				conn.hangUp()
			}
		}()
		for text := acquire; ; text = hold {
			var result int64
			confirmation.Asked = time.Now()
			err := query(ctx, conn.Conn, text, args(arg("name", lock.Name), arg("group", lock.Group)), func(r *reply) error {
				r.needRow()
				result, confirmation.Now = field[int64](r, 0), field[time.Time](r, 1)
				if text == acquire {
					confirmation.Others = field[int64](r, 2) == 0
				}
				return nil
			})
			switch {
			case err != nil:
				return err
			case result == -1:
				refused = text == acquire
				return ErrLocked
			case result < 0:
				return fmt.Errorf("sp_getapplock returned %d", result)
			}
			if err := confirmed(confirmation); err != nil {
				return err
			}
			if err := retry.Sleep(ctx, LockPulse-time.Since(confirmation.Asked)); err != nil {
				return err
			}
		}
	})
}

// IsLocked reports whether a session holds the lock with this Name.
func (c *Client) IsLocked(ctx context.Context, name string) (locked bool, err error) {
	err = ask(ctx, c.control, `SELECT APPLOCK_TEST('public', @name, 'Exclusive', 'Session');`, args(arg("name", name)), func(r *reply) error {
		r.needRow()
		locked = field[int64](r, 0) == 0
		return nil
	})
	return locked, err
}
