SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT CAST(SERVERPROPERTY('EngineEdition') AS int), DB_ID(N'rdsadmin'), IS_MEMBER(N'db_owner'),
	(SELECT is_cdc_enabled FROM sys.databases WHERE name = DB_NAME());
SELECT SCHEMA_NAME(schema_id), name, object_id FROM sys.tables
WHERE is_ms_shipped = 0 AND is_tracked_by_cdc = 0 AND SCHEMA_NAME(schema_id) <> N'cdc' ORDER BY 1, 2;
