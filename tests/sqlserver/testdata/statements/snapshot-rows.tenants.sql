SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SET TEXTSIZE 536870916;
SET LOCK_TIMEOUT 250; SET DEADLOCK_PRIORITY LOW;
SELECT sys.fn_cdc_get_max_lsn();
SELECT TOP (0) c.[id], c.[tenant], c.[body] FROM [dbo].[tenants] AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed,
	TYPE_NAME(CASE WHEN user_type_id <= 255 THEN user_type_id ELSE system_type_id END), max_length,
	CASE WHEN is_masked = 0 THEN 0 WHEN HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 1
		OR HAS_PERMS_BY_NAME(N'[dbo].[tenants]', 'OBJECT', 'UNMASK', QUOTENAME(name), 'COLUMN') = 1 THEN 1 ELSE 2 END
FROM sys.columns WHERE object_id = @table ORDER BY column_id;
SELECT COUNT(*) FROM sys.security_predicates AS f JOIN sys.security_policies AS p ON p.object_id = f.object_id
WHERE f.target_object_id = @table AND f.predicate_type = 0 AND p.is_enabled = 1;
SELECT c.[id], c.[tenant], CASE WHEN DATALENGTH(CAST(c.[body] AS nvarchar(max))) <= 8000 THEN CAST(CAST(c.[body] AS nvarchar(4000)) AS varbinary(8000)) END, CAST(CASE WHEN DATALENGTH(CAST(c.[body] AS nvarchar(max))) > 8000 THEN CAST(CAST(c.[body] AS nvarchar(max)) AS varbinary(max)) END AS image) FROM [dbo].[tenants] AS c WHERE (tenant = 7) ORDER BY c.[id] OPTION (RECOMPILE);
SELECT TOP (0) c.[id], c.[tenant], c.[body] FROM [dbo].[tenants] AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed,
	TYPE_NAME(CASE WHEN user_type_id <= 255 THEN user_type_id ELSE system_type_id END), max_length,
	CASE WHEN is_masked = 0 THEN 0 WHEN HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 1
		OR HAS_PERMS_BY_NAME(N'[dbo].[tenants]', 'OBJECT', 'UNMASK', QUOTENAME(name), 'COLUMN') = 1 THEN 1 ELSE 2 END
FROM sys.columns WHERE object_id = @table ORDER BY column_id;
SELECT COUNT(*) FROM sys.security_predicates AS f JOIN sys.security_policies AS p ON p.object_id = f.object_id
WHERE f.target_object_id = @table AND f.predicate_type = 0 AND p.is_enabled = 1;
