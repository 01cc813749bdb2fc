SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT TOP (0) 1 FROM cdc.[dbo_tenants_CT] AS c WHERE c.[__$start_lsn] >= @from AND c.[__$start_lsn] <= @to AND (tenant = 7);
