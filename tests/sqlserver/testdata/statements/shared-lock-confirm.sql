SET NOCOUNT ON; SET LOCK_TIMEOUT 0;
EXEC [tenant_a].sys.sp_executesql N'SELECT APPLOCK_MODE(''public'', N''mssql_cdc:<id>'', ''Session''), SYSDATETIMEOFFSET();';
