SELECT TOP (0) c.[id], c.[v] FROM [dbo].[log] AS c;
SELECT column_id, name, collation_name, is_nullable, is_computed FROM sys.columns WHERE object_id = @table ORDER BY column_id;
