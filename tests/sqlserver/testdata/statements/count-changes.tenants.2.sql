SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT COUNT_BIG(*) FROM (SELECT 1 AS one FROM cdc.[fn_cdc_get_all_changes_dbo_tenants](@from, @to, N'all update old') AS c WHERE (tenant = 7) GROUP BY c.[__$start_lsn], c.[__$seqval], CASE WHEN c.[__$operation] = 3 THEN 4 ELSE c.[__$operation] END) AS changes;
