package sqlserver

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// This file writes the script that `setup` prints. It is one batch, so that a THROW ends all of it in any client.

// Setup is what a pipeline needs of a server.
type Setup struct {
	Hosting Hosting
	Account Account
	// User is the login's name inside the databases.
	User string
	// IsAdministrator tells that the login has every right already. NeedsOwner tells that it is to have db_owner.
	IsAdministrator, NeedsOwner bool
	Read                        ReadOptions
	Databases                   []DatabaseSetup
}

// DatabaseSetup is one database of a Setup.
type DatabaseSetup struct {
	Name   string
	Tables []TableSetup
	// OnlyToConnect tells that the pipeline reads nothing of it.
	OnlyToConnect bool
	// Notes are for the person who runs the script.
	Notes []string
}

// Script returns the T-SQL. Each statement does nothing if its work is done.
func (s Setup) Script() (string, error) {
	w := &scriptWriter{}
	w.comment("Enables CDC for a pipeline and lets it read, for --platform %s. It is safe to run twice.", s.Hosting)
	if s.Hosting == AzureSQL && len(s.Databases) > 1 {
		w.comment("Run it once in each of the databases that it names.")
	}
	if s.makesPassword() {
		w.comment("Run it as an administrator with sqlcmd -b -f 65001 -i, and the login's password in the environment variable MSSQL_PASSWORD.")
		w.comment("In another client, type the password between the quotes of the next line. Either way, write a ' in it twice.")
		w.line("DECLARE @password nvarchar(128) = N'$(MSSQL_PASSWORD)';")
	}
	w.line("DECLARE @sql nvarchar(max);")
	s.writeServer(w)
	for _, db := range s.Databases {
		if err := s.writeDatabase(w, db); err != nil {
			return "", fmt.Errorf("in the database %q, %w", db.Name, err)
		}
	}
	return w.text.String(), nil
}

func (s Setup) makesPassword() bool { return s.Account.SignIn == WithPassword && !s.IsAdministrator }

// writeServer writes what is done once, whatever the databases.
func (s Setup) writeServer(w *scriptWriter) {
	w.line("")
	if s.Hosting == AzureSQL {
		var names []string
		for _, db := range s.Databases {
			names = append(names, textExpression(db.Name))
		}
		w.line("IF DB_NAME() NOT IN (%s)\n    THROW 50000, N'Azure SQL Database has no USE. Connect to a database of the pipeline, and run this there.', 1;", strings.Join(names, ", "))
	}

	login := s.Account.Login
	missing := "SUSER_ID(" + textExpression(login) + ") IS NULL"
	switch {
	case s.IsAdministrator:
		w.comment("The pipeline signs in as %s, who is an administrator. Give it a login of its own, and run setup again.", login)
	case s.Hosting == AzureSQL, s.Account.SignIn == WithEntra: // these users need no login
	case s.Account.SignIn == WithWindows:
		w.statement("IF SUSER_ID(%s) IS NULL CREATE LOGIN %s FROM WINDOWS;", QuoteText(login), QuoteName(login))
	default:
		w.createWithPassword(missing, "CREATE LOGIN "+QuoteName(login))
	}

	if s.enablesLargeValues() {
		w.comment("Once a table is captured, a write of over 64 KB to one of its large columns fails, unless the server's max text repl size is -1.")
		switch s.Hosting {
		case RDS:
			w.comment("Set that in the instance's parameter group first.")
		case AzureSQL:
			w.comment("If you write such values, first run: EXEC sp_configure 'max text repl size', -1;")
		default:
			w.line("EXEC sys.sp_configure N'max text repl size', -1;\nRECONFIGURE;")
		}
	}
	if s.Read.NetFilter == "all with mask" && s.Hosting != AzureSQL {
		w.comment("Net changes have a mask only if the server's clr enabled is 1 when a table is enabled. This script leaves that setting alone.")
	}
}

func (s Setup) enablesLargeValues() bool {
	return slices.ContainsFunc(s.Databases, func(db DatabaseSetup) bool {
		return slices.ContainsFunc(db.Tables, func(t TableSetup) bool { return t.IsNew && t.mayHaveLargeValues() })
	})
}

func (s Setup) writeDatabase(w *scriptWriter, db DatabaseSetup) error {
	w.line("")
	use := "USE " + QuoteName(db.Name) + ";"
	w.use = ""
	switch {
	case s.Hosting == AzureSQL:
		w.line("IF DB_NAME() = %s\nBEGIN", textExpression(db.Name))
		defer w.line("END;")
	case actedOn.MatchString(use):
		// A USE in dynamic SQL lasts only as long as that.
		w.use = use + " "
	default:
		w.line("%s", use)
	}
	for _, note := range db.Notes {
		w.comment("%s", note)
	}
	if !s.IsAdministrator {
		s.writeUser(w)
	}
	if db.OnlyToConnect {
		return nil
	}
	if s.NeedsOwner && !s.IsAdministrator {
		w.comment("manage_instances needs db_owner, which can read and change everything in the database.")
		w.statement("ALTER ROLE db_owner ADD MEMBER %s;", QuoteName(s.User))
	}
	if !s.NeedsOwner && !s.IsAdministrator {
		w.comment("Optional, so that verify answers quickly on a quiet database: GRANT VIEW DATABASE STATE TO %s;", QuoteName(s.User))
	}
	enable := "EXEC sys.sp_cdc_enable_db;"
	if s.Hosting == RDS {
		enable = "EXEC msdb.dbo.rds_cdc_enable_db " + QuoteText(db.Name) + ";"
	}
	w.statement("IF NOT EXISTS (SELECT 1 FROM sys.databases WHERE name = DB_NAME() AND is_cdc_enabled = 1) %s", enable)
	for _, table := range db.Tables {
		w.line("")
		if err := s.writeTable(w, table); err != nil {
			return err
		}
	}
	return nil
}

func (s Setup) writeUser(w *scriptWriter) {
	user := QuoteName(s.User)
	switch {
	case s.Account.SignIn == WithEntra:
		w.statement("IF DATABASE_PRINCIPAL_ID(%s) IS NULL CREATE USER %s FROM EXTERNAL PROVIDER;", QuoteText(s.User), user)
	case s.Hosting == AzureSQL:
		w.createWithPassword("DATABASE_PRINCIPAL_ID("+textExpression(s.User)+") IS NULL", "CREATE USER "+user)
	default:
		w.statement("IF DATABASE_PRINCIPAL_ID(%s) IS NULL CREATE USER %s FOR LOGIN %s;", QuoteText(s.User), user, QuoteName(s.Account.Login))
	}
}

// scriptWriter keeps names from being taken for anything else by the client that reads the script.
type scriptWriter struct {
	text strings.Builder
	// use goes ahead of each statement, if the database's name cannot stand in a plain USE.
	use string
}

// actedOn matches what sqlcmd acts on even inside a name: $(variable), and a new line, which could be GO or !!command.
var actedOn = regexp.MustCompile(`\$\(|[\p{Cc}\x{2028}\x{2029}]`)

func (w *scriptWriter) line(format string, values ...any) {
	fmt.Fprintf(&w.text, format+"\n", values...)
}

func (w *scriptWriter) comment(format string, values ...any) {
	w.line("-- %s", actedOn.ReplaceAllString(fmt.Sprintf(format, values...), "?"))
}

// statement writes one line of T-SQL. If a name in it would be acted on, the server puts the line together from pieces.
func (w *scriptWriter) statement(format string, values ...any) {
	text := w.use + fmt.Sprintf(format, values...)
	if actedOn.MatchString(text) {
		w.line("SET @sql = %s; EXEC (@sql);", textExpression(text))
		return
	}
	w.line("%s", text)
}

// createWithPassword refuses to go on if the client has left the variable as it is, since that would be a password that anyone knows.
func (w *scriptWriter) createWithPassword(condition, create string) {
	w.line(`IF %s
BEGIN
    IF @password IN (N'', N'$' + N'(MSSQL_PASSWORD)')
        THROW 50000, N'The login needs a password. Set MSSQL_PASSWORD for sqlcmd, or type it at the top of this script.', 1;
    SET @sql = %s + QUOTENAME(@password, N'''');
    EXEC (@sql);
END;`, condition, textExpression(create+" WITH PASSWORD = "))
}

// textExpression is QuoteText, with NCHAR for each character that a client would act on.
func textExpression(text string) string {
	if !actedOn.MatchString(text) {
		return QuoteText(text)
	}
	// Without the cast, the sum would be cut at 4,000 characters.
	return "CAST(N'' AS nvarchar(max)) + " + actedOn.ReplaceAllStringFunc(QuoteText(text), func(found string) string {
		first, size := utf8.DecodeRuneInString(found)
		return fmt.Sprintf("' + NCHAR(%d) + N'%s", first, found[size:])
	})
}
