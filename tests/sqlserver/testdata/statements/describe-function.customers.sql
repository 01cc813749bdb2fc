SELECT TOP (0) c.[__$start_lsn], c.[__$seqval], c.[__$operation], c.[__$update_mask], NULL, c.[code], c.[v] FROM cdc.[fn_cdc_get_all_changes_dbo_customers](@from, @to, N'all update old') AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed FROM sys.columns WHERE object_id = @table ORDER BY column_id;
