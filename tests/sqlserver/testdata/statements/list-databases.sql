SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT name, CASE WHEN is_distributor = 1 OR source_database_id IS NOT NULL THEN 1 ELSE 0 END,
	CAST(SERVERPROPERTY('EngineEdition') AS int) FROM sys.databases;
