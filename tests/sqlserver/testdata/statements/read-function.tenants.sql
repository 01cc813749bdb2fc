SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SET TEXTSIZE 536870916;
SELECT sys.fn_cdc_get_max_lsn();
SELECT sys.fn_cdc_get_min_lsn(N'dbo_tenants');
SELECT TOP (@rows) c.[__$start_lsn], c.[__$seqval], c.[__$operation], c.[__$update_mask], NULL, c.[id], c.[tenant], CASE WHEN DATALENGTH(CAST(c.[body] AS nvarchar(max))) <= 8000 THEN CAST(CAST(c.[body] AS nvarchar(4000)) AS varbinary(8000)) END, CAST(CASE WHEN DATALENGTH(CAST(c.[body] AS nvarchar(max))) > 8000 THEN CAST(CAST(c.[body] AS nvarchar(max)) AS varbinary(max)) END AS image), unchanged.[__$value0], unchanged.[__$value1] FROM cdc.[fn_cdc_get_all_changes_dbo_tenants](@from, @to, N'all update old') AS c OUTER APPLY (SELECT CASE WHEN sys.fn_cdc_is_bit_set(3, n.[__$update_mask]) = 0 THEN CASE WHEN DATALENGTH(CAST(n.[body] AS nvarchar(max))) <= 8000 THEN CAST(CAST(n.[body] AS nvarchar(4000)) AS varbinary(8000)) END END AS [__$value0], CASE WHEN sys.fn_cdc_is_bit_set(3, n.[__$update_mask]) = 0 THEN CASE WHEN DATALENGTH(CAST(n.[body] AS nvarchar(max))) > 8000 THEN CAST(CAST(n.[body] AS nvarchar(max)) AS varbinary(max)) END END AS [__$value1] FROM cdc.[fn_cdc_get_all_changes_dbo_tenants](@from, @to, N'all update old') AS n WHERE n.[__$start_lsn] = CASE WHEN c.[__$operation] = 3 THEN c.[__$start_lsn] END AND n.[__$seqval] = c.[__$seqval] AND n.[__$operation] = 4 AND CASE WHEN (tenant = 7) THEN 1 ELSE 0 END = 0 AND n.[id] = c.[id]) AS unchanged WHERE (tenant = 7) ORDER BY c.[__$start_lsn], c.[__$seqval], c.[__$operation];
SELECT TOP (0) c.[__$start_lsn], c.[__$seqval], c.[__$operation], c.[__$update_mask], NULL, c.[id], c.[tenant], c.[body] FROM cdc.[fn_cdc_get_all_changes_dbo_tenants](@from, @to, N'all update old') AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed,
	TYPE_NAME(CASE WHEN user_type_id <= 255 THEN user_type_id ELSE system_type_id END), max_length,
	CASE WHEN is_masked = 0 THEN 0 WHEN HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 1
		OR HAS_PERMS_BY_NAME(N'cdc.[dbo_tenants_CT]', 'OBJECT', 'UNMASK', QUOTENAME(name), 'COLUMN') = 1 THEN 1 ELSE 2 END
FROM sys.columns WHERE object_id = @table ORDER BY column_id;
SELECT sys.fn_cdc_get_min_lsn(N'dbo_tenants');
