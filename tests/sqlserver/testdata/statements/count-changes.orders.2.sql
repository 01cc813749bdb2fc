SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT COUNT_BIG(CASE WHEN c.[__$operation] <> 3 THEN 1 END) FROM cdc.[fn_cdc_get_all_changes_dbo_orders](@from, @to, N'all update old') AS c;
