SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT COUNT_BIG(CASE WHEN c.[__$operation] <> 3 THEN 1 END) FROM cdc.[dbo_orders_CT] AS c WHERE c.[__$start_lsn] >= @from AND c.[__$start_lsn] <= @to;
