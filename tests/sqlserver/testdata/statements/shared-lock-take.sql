SET NOCOUNT ON; SET LOCK_TIMEOUT 0;
EXEC [tenant_a].sys.sp_executesql N'DECLARE @name nvarchar(255) = N''mssql_cdc:<id>'', @group nvarchar(255) = N''mssql_cdc_key:<id>'';
IF APPLOCK_MODE(''public'', @name, ''Session'') = ''NoLock''
	EXEC sys.sp_getapplock @Resource = @name, @LockMode = ''Exclusive'', @LockOwner = ''Session'', @LockTimeout = 0;
IF APPLOCK_MODE(''public'', @name, ''Session'') = ''Exclusive'' AND APPLOCK_MODE(''public'', @group, ''Session'') = ''NoLock''
	EXEC sys.sp_getapplock @Resource = @group, @LockMode = ''Shared'', @LockOwner = ''Session'', @LockTimeout = 0;
SELECT APPLOCK_MODE(''public'', @name, ''Session''), SYSDATETIMEOFFSET(), APPLOCK_TEST(''public'', @group, ''Exclusive'', ''Session'');';
