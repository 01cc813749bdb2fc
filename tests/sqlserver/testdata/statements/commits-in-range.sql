SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT sys.fn_cdc_get_max_lsn();
SELECT TOP (@rows) start_lsn, tran_end_time
FROM cdc.lsn_time_mapping WHERE start_lsn >= @from AND start_lsn <= @to ORDER BY start_lsn;
