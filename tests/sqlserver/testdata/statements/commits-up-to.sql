SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SET NOCOUNT ON; DECLARE @lsn binary(10), @at int = 1;
WHILE @at < DATALENGTH(@lsns) BEGIN
	SET @lsn = SUBSTRING(@lsns, @at, 10); SET @at = @at + 10;
	SELECT TOP (1) start_lsn, tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn <= @lsn ORDER BY start_lsn DESC;
END;
