SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
EXEC sys.sp_cdc_get_ddl_history @capture_instance = @instance;
