SET XACT_ABORT ON; SET TEXTSIZE 536870916;
SELECT sys.fn_cdc_get_max_lsn();
SELECT sys.fn_cdc_get_min_lsn(N'dbo_orders');
SELECT c.[__$start_lsn], NULL, c.[__$operation], c.[__$update_mask], m.tran_end_time, c.[id], CAST(c.[v] AS nvarchar(20)) FROM cdc.[fn_cdc_get_net_changes_dbo_orders](@from, @to, N'all with merge') AS c LEFT JOIN cdc.lsn_time_mapping AS m ON m.start_lsn = c.[__$start_lsn] ORDER BY c.[__$start_lsn], c.[__$operation] OPTION (RECOMPILE);
SELECT TOP (0) c.[__$start_lsn], NULL, c.[__$operation], c.[__$update_mask], NULL, c.[id], c.[v] FROM cdc.[fn_cdc_get_net_changes_dbo_orders](@from, @to, N'all with merge') AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed FROM sys.columns WHERE object_id = @table ORDER BY column_id;
SELECT sys.fn_cdc_get_min_lsn(N'dbo_orders');
