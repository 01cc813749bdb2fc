SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT COUNT_BIG(*) FROM (SELECT 1 AS one FROM cdc.[dbo_tenants_CT] AS c WHERE c.[__$start_lsn] >= @from AND c.[__$start_lsn] <= @to AND (tenant = 7) GROUP BY c.[__$start_lsn], c.[__$seqval], CASE WHEN c.[__$operation] = 3 THEN 4 ELSE c.[__$operation] END) AS changes;
