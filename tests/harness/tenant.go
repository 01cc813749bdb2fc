package harness

// Tenant creates another database on the test's stand-in, which is as Start leaves the first.
func (s *Server) Tenant(name string) *Server {
	s.t.Helper()
	tenant := s.TenantWithoutCDC(name)
	tenant.EnableCDC()
	return tenant
}

// TenantWithoutCDC is Tenant for a database that has only the Reader user.
func (s *Server) TenantWithoutCDC(name string) *Server {
	s.t.Helper()
	NeedStandIn(s.t, "other databases")
	s.Exec("CREATE DATABASE " + Quote(name))
	tenant := *s
	tenant.Database = name
	tenant.Reconnect()
	tenant.Exec("CREATE USER %s FOR LOGIN %s", Reader, s.Login)
	return &tenant
}

// EnableCDC leaves the capture job stopped.
func (s *Server) EnableCDC() {
	s.t.Helper()
	// Left to the first sp_cdc_enable_table, the jobs would start at once, and stopping one that is starting can fail.
	s.administer(s.Admin, "EXEC sys.sp_cdc_enable_db",
		"EXEC sys.sp_cdc_add_job @job_type = N'capture', @start_job = 0",
		"EXEC sys.sp_cdc_add_job @job_type = N'cleanup', @start_job = 0")
}
