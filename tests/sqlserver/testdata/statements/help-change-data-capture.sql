SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
EXEC sys.sp_cdc_help_change_data_capture;
