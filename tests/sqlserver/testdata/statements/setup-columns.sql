SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT column_id, name, is_nullable, is_computed, TYPE_NAME(system_type_id), max_length
FROM sys.columns WHERE object_id = @table ORDER BY column_id;
SELECT i.index_id, i.name, i.is_unique, i.is_primary_key, k.column_id
FROM sys.indexes AS i JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id
WHERE i.object_id = @table AND k.object_id = @table AND k.key_ordinal > 0
	AND i.type IN (1, 2) AND i.has_filter = 0 AND i.is_disabled = 0 AND i.is_hypothetical = 0
ORDER BY i.is_primary_key DESC, i.index_id, k.key_ordinal;
