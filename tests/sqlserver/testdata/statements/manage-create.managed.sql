SET XACT_ABORT OFF; SET LOCK_TIMEOUT 2000; SET DEADLOCK_PRIORITY LOW;
DECLARE @failed int; EXEC @failed = sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N'managed', @capture_instance = N'dbo_managed_2', @role_name = NULL, @supports_net_changes = 1;
IF @failed = 0 AND EXISTS (SELECT 1 FROM sys.columns WHERE object_id = @table AND column_id > @last) BEGIN EXEC sys.sp_cdc_disable_table @source_schema = N'dbo', @source_name = N'managed', @capture_instance = N'dbo_managed_2'; SELECT 1; END;
