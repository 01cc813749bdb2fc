SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT TOP (1) session_id, empty_scan_count FROM sys.dm_cdc_log_scan_sessions
WHERE session_id > 0 AND tran_count = 0 AND error_count = 0 AND scan_phase = N'Done' ORDER BY session_id DESC;
