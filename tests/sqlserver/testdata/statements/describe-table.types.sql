SELECT TOP (0) c.[id], c.[amount], c.[at], c.[guid], c.[code], c.[greek], c.[utf8], c.[body], c.[bytes], c.[legacy], c.[doc], c.[variant], c.[path], c.[place] FROM [dbo].[types] AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed FROM sys.columns WHERE object_id = @table ORDER BY column_id;
