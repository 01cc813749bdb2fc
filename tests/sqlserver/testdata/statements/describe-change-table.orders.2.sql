SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT TOP (0) c.[__$start_lsn], c.[__$seqval], c.[__$operation], c.[__$update_mask], c.[__$command_id], c.[id], c.[v] FROM cdc.[dbo_orders_CT] AS c WHERE c.[__$start_lsn] >= @from AND c.[__$start_lsn] <= @to;
SELECT column_id, name, collation_name, is_nullable, is_computed,
	TYPE_NAME(CASE WHEN user_type_id <= 255 THEN user_type_id ELSE system_type_id END), max_length,
	CASE WHEN is_masked = 0 THEN 0 WHEN HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 1
		OR HAS_PERMS_BY_NAME(N'cdc.[dbo_orders_CT]', 'OBJECT', 'UNMASK', QUOTENAME(name), 'COLUMN') = 1 THEN 1 ELSE 2 END
FROM sys.columns WHERE object_id = @table ORDER BY column_id;
SELECT i.index_id, i.name, i.is_unique, i.is_primary_key, k.column_id
FROM sys.indexes AS i JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id
WHERE i.object_id = @table AND k.object_id = @table AND k.key_ordinal > 0
	AND i.type IN (1, 2) AND i.has_filter = 0 AND i.is_disabled = 0 AND i.is_hypothetical = 0
ORDER BY i.is_primary_key DESC, i.index_id, k.key_ordinal;
SELECT COUNT(*) FROM sys.security_predicates AS f JOIN sys.security_policies AS p ON p.object_id = f.object_id
WHERE f.target_object_id = @table AND f.predicate_type = 0 AND p.is_enabled = 1;
SELECT COUNT(*), HAS_PERMS_BY_NAME(N'[dbo].[orders]', 'OBJECT', 'SELECT')
FROM sys.partitions WHERE object_id = @table AND index_id IN (0, 1);
