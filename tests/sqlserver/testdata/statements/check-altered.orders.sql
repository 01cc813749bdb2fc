SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT TOP (0) c.[__$start_lsn], c.[__$seqval], c.[__$operation], c.[__$update_mask], c.[__$command_id], c.[id], c.[v] FROM cdc.[dbo_orders_CT] AS c WHERE c.[__$start_lsn] >= @from AND c.[__$start_lsn] <= @to;
SELECT column_id, name, collation_name, is_nullable, is_computed,
	TYPE_NAME(CASE WHEN user_type_id <= 255 THEN user_type_id ELSE system_type_id END), max_length,
	CASE WHEN is_masked = 0 THEN 0 WHEN HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 1
		OR HAS_PERMS_BY_NAME(N'cdc.[dbo_orders_CT]', 'OBJECT', 'UNMASK', QUOTENAME(name), 'COLUMN') = 1 THEN 1 ELSE 2 END
FROM sys.columns WHERE object_id = @table ORDER BY column_id;
