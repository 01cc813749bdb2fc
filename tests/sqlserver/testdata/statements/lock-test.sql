SET XACT_ABORT ON; SET LOCK_TIMEOUT 5000;
SELECT APPLOCK_TEST('public', @name, 'Exclusive', 'Session');
