DECLARE @result int;
EXEC @result = sys.sp_getapplock @Resource = @name, @LockMode = 'Exclusive', @LockOwner = 'Session', @LockTimeout = 2000;
IF @result >= 0 EXEC sys.sp_getapplock @Resource = @group, @LockMode = 'Shared', @LockOwner = 'Session', @LockTimeout = 2000;
SELECT @result, SYSDATETIMEOFFSET(), APPLOCK_TEST('public', @group, 'Exclusive', 'Session');
