SET NOCOUNT ON; SET LOCK_TIMEOUT 0;
EXEC [tenant_a].sys.sp_executesql N'SELECT sys.fn_cdc_get_max_lsn();
';
