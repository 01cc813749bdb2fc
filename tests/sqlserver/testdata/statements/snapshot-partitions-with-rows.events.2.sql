SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SET LOCK_TIMEOUT 250; SET DEADLOCK_PRIORITY LOW;
SELECT COUNT(*) FROM sys.partitions AS p CROSS APPLY (SELECT TOP (1) c.[id] FROM [dbo].[events] AS c WHERE c.[id] < CAST(@k0 AS int) AND $PARTITION.[by_day](c.[day]) = p.partition_number ORDER BY c.[id] ASC) AS c WHERE p.object_id = @table AND p.index_id = @index;
