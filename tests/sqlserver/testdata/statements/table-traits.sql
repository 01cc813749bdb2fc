SELECT (SELECT COUNT(*) FROM sys.partitions WHERE object_id = @table AND index_id IN (0, 1)),
	(SELECT COUNT(*) FROM sys.security_predicates WHERE target_object_id = @table);
SELECT name FROM sys.columns WHERE object_id = @table AND is_masked = 1 ORDER BY column_id;
