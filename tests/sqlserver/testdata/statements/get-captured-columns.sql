SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
EXEC sys.sp_cdc_get_captured_columns @capture_instance = @instance;
