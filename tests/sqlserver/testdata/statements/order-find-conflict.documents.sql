SELECT sys.fn_cdc_get_max_lsn();
SELECT TOP (1) 1 FROM cdc.[fn_cdc_get_all_changes_dbo_documents](@from, @to, N'all update old') AS c GROUP BY c.[id]
HAVING MIN(CASE WHEN c.[__$operation] = 2 THEN c.[__$seqval] END) < MAX(CASE WHEN c.[__$operation] = 1 THEN c.[__$seqval] END);
SELECT TOP (0) c.[__$start_lsn], c.[__$seqval], c.[__$operation], c.[__$update_mask], NULL, c.[id], c.[body] FROM cdc.[fn_cdc_get_all_changes_dbo_documents](@from, @to, N'all update old') AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed FROM sys.columns WHERE object_id = @table ORDER BY column_id;
SELECT sys.fn_cdc_get_min_lsn(N'dbo_documents');
