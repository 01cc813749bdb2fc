SELECT TOP (0) c.[__$start_lsn], NULL, c.[__$operation], c.[__$update_mask], NULL, c.[id], c.[v] FROM cdc.[fn_cdc_get_net_changes_dbo_orders](@from, @to, N'all with mask') AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed FROM sys.columns WHERE object_id = @table ORDER BY column_id;
