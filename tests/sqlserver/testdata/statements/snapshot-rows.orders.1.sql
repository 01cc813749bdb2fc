SET XACT_ABORT ON; SET TEXTSIZE 536870916;
SET LOCK_TIMEOUT 250; SET DEADLOCK_PRIORITY LOW;
SELECT sys.fn_cdc_get_max_lsn();
SELECT TOP (0) c.[id], c.[v] FROM [dbo].[orders] AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed FROM sys.columns WHERE object_id = @table ORDER BY column_id;
SELECT c.[id], CAST(c.[v] AS nvarchar(20)) FROM [dbo].[orders] AS c WHERE c.[id] < CAST(@k0 AS int) ORDER BY c.[id] OPTION (RECOMPILE);
SELECT TOP (0) c.[id], c.[v] FROM [dbo].[orders] AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed FROM sys.columns WHERE object_id = @table ORDER BY column_id;
