SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SET TEXTSIZE 536870916;
SELECT sys.fn_cdc_get_max_lsn();
SELECT sys.fn_cdc_get_min_lsn(N'dbo_documents');
SELECT TOP (@rows) c.[__$start_lsn], c.[__$seqval], c.[__$operation], c.[__$update_mask], NULL, c.[id], CASE WHEN DATALENGTH(c.[body]) <= 4000 THEN CAST(CAST(c.[body] AS nvarchar(4000)) AS varbinary(8000)) END, CAST(CASE WHEN DATALENGTH(c.[body]) > 4000 THEN CAST(CAST(c.[body] AS nvarchar(max)) AS varbinary(max)) END AS image) FROM cdc.[fn_cdc_get_all_changes_dbo_documents](@from, @to, N'all update old') AS c ORDER BY c.[__$start_lsn], c.[__$seqval], c.[__$operation];
SELECT TOP (0) c.[__$start_lsn], c.[__$seqval], c.[__$operation], c.[__$update_mask], NULL, c.[id], c.[body] FROM cdc.[fn_cdc_get_all_changes_dbo_documents](@from, @to, N'all update old') AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed,
	TYPE_NAME(CASE WHEN user_type_id <= 255 THEN user_type_id ELSE system_type_id END), max_length,
	CASE WHEN is_masked = 0 THEN 0 WHEN HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 1
		OR HAS_PERMS_BY_NAME(N'cdc.[dbo_documents_CT]', 'OBJECT', 'UNMASK', QUOTENAME(name), 'COLUMN') = 1 THEN 1 ELSE 2 END
FROM sys.columns WHERE object_id = @table ORDER BY column_id;
SELECT sys.fn_cdc_get_min_lsn(N'dbo_documents');
