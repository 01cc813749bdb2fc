SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT sys.fn_cdc_map_time_to_lsn('largest less than', CAST(@clock AS datetime));
