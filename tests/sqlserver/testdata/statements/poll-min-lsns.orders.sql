SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT v.i, sys.fn_cdc_get_min_lsn(v.name) FROM (VALUES (0, N'dbo_orders'), (1, N'dbo_customers')) AS v (i, name);
