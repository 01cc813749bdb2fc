SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT sys.fn_cdc_get_max_lsn();
SELECT c.[id] FROM cdc.[fn_cdc_get_net_changes_dbo_tenants](@from, @to, N'all') AS c WHERE c.[__$operation] <> 1 AND (tenant = 7);
SELECT TOP (0) c.[__$start_lsn], c.[__$seqval], c.[__$operation], c.[__$update_mask], NULL, c.[id], c.[tenant], c.[body] FROM cdc.[fn_cdc_get_all_changes_dbo_tenants](@from, @to, N'all update old') AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed,
	TYPE_NAME(CASE WHEN user_type_id <= 255 THEN user_type_id ELSE system_type_id END), max_length,
	CASE WHEN is_masked = 0 THEN 0 WHEN HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 1
		OR HAS_PERMS_BY_NAME(N'cdc.[dbo_tenants_CT]', 'OBJECT', 'UNMASK', QUOTENAME(name), 'COLUMN') = 1 THEN 1 ELSE 2 END
FROM sys.columns WHERE object_id = @table ORDER BY column_id;
SELECT sys.fn_cdc_get_min_lsn(N'dbo_tenants');
