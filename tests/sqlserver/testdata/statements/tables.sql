SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT object_id, modify_date FROM sys.tables WHERE modify_date >= CAST(@since AS datetime);
