SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT SUM(p.[rows]) FROM sys.partitions AS p WHERE p.object_id = @table AND p.index_id IN (0, 1);
