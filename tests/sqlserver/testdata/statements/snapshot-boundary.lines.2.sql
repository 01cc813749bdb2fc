SET LOCK_TIMEOUT 250; SET DEADLOCK_PRIORITY LOW;
SELECT CAST(c.[region] AS nvarchar(8)) FROM [dbo].[lines] AS c WHERE c.[region] > CAST(@k0 COLLATE SQL_Latin1_General_CP1_CI_AS AS varchar(8)) ORDER BY c.[region] ASC OFFSET @skip ROWS FETCH NEXT 1 ROWS ONLY;
