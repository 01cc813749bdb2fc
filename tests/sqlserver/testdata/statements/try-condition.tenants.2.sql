SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT TOP (0) 1 FROM cdc.[fn_cdc_get_all_changes_dbo_tenants](@from, @to, N'all update old') AS c WHERE (tenant = 7);
