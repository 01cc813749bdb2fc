SET XACT_ABORT OFF; SET LOCK_TIMEOUT 2000; SET DEADLOCK_PRIORITY LOW;
EXEC sys.sp_cdc_disable_table @source_schema = N'dbo', @source_name = N'managed', @capture_instance = N'dbo_managed';
