SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT CAST(recovery_fork_guid AS nvarchar(36)) FROM sys.database_recovery_status WHERE database_id = DB_ID();
