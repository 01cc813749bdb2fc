SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT partition_switch FROM cdc.change_tables WHERE capture_instance = @instance;
