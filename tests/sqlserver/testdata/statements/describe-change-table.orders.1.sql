SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT TOP (0) c.[__$command_id] FROM cdc.[dbo_orders_CT] AS c;
