SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SET NOCOUNT ON; DECLARE @from binary(10);
SELECT sys.fn_cdc_get_max_lsn();
SET @from = SUBSTRING(@bounds, @step * 0 + 1, 10); IF @from <= @to IF EXISTS (SELECT 1 FROM cdc.[dbo_orders_CT] AS c WHERE c.[__$start_lsn] >= @from AND c.[__$start_lsn] <= @to) SELECT 0;
SET @from = SUBSTRING(@bounds, @step * 1 + 1, 10); IF @from <= @to IF EXISTS (SELECT 1 FROM cdc.[fn_cdc_get_all_changes_dbo_customers](@from, @to, N'all update old') AS c) SELECT 1;
SELECT v.i, sys.fn_cdc_get_min_lsn(v.name) FROM (VALUES (0, N'dbo_orders'), (1, N'dbo_customers')) AS v (i, name);
