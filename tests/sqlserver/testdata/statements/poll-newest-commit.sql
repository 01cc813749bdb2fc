SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT m.start_lsn, m.tran_end_time, CASE WHEN EXISTS (SELECT 1 FROM cdc.lsn_time_mapping AS p
	WHERE p.start_lsn > @seen AND p.start_lsn <= m.start_lsn AND p.tran_id = 0x00) THEN 1 ELSE 0 END
FROM (SELECT TOP (1) start_lsn, tran_end_time FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC) AS m;
