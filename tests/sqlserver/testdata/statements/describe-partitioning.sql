SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT i.index_id, f.name, k.column_id FROM sys.indexes AS i
JOIN sys.partition_schemes AS s ON s.data_space_id = i.data_space_id JOIN sys.partition_functions AS f ON f.function_id = s.function_id
JOIN sys.index_columns AS k ON k.object_id = i.object_id AND k.index_id = i.index_id
WHERE i.object_id = @table AND k.object_id = @table AND k.partition_ordinal = 1;
