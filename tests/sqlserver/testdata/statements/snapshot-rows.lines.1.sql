SET XACT_ABORT ON; SET TEXTSIZE 536870916;
SET LOCK_TIMEOUT 250; SET DEADLOCK_PRIORITY LOW;
SELECT sys.fn_cdc_get_max_lsn();
SELECT TOP (0) c.[region], c.[id] FROM [dbo].[lines] AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed FROM sys.columns WHERE object_id = @table ORDER BY column_id;
SELECT CAST(c.[region] AS nvarchar(8)), c.[id] FROM [dbo].[lines] AS c WHERE c.[region] < CAST(@k0 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(8)) ORDER BY c.[region] OPTION (RECOMPILE);
SELECT TOP (0) c.[region], c.[id] FROM [dbo].[lines] AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed FROM sys.columns WHERE object_id = @table ORDER BY column_id;
