DECLARE @result int;
EXEC @result = sys.sp_getapplock @Resource = @name, @LockMode = 'Exclusive', @LockOwner = 'Session', @LockTimeout = 2000;
SELECT @result, SYSDATETIMEOFFSET();
