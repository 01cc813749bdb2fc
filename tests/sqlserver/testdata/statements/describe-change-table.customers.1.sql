SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT TOP (0) c.[__$command_id] FROM cdc.[dbo_customers_CT] AS c;
