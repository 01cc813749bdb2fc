SELECT TOP (0) c.[__$start_lsn], c.[__$seqval], c.[__$operation], c.[__$update_mask], c.[__$command_id], c.[id], c.[v] FROM cdc.[dbo_log_CT] AS c WHERE c.[__$start_lsn] >= @from AND c.[__$start_lsn] <= @to;
SELECT column_id, name, collation_name, is_nullable, is_computed FROM sys.columns WHERE object_id = @table ORDER BY column_id;
