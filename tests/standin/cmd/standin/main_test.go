package main

import (
	"bufio"
	"context"
	"database/sql"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDemoMakesEveryKindOfChange(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stdout, printed := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		ended <- run(ctx, []string{"--demo", "--time-zone", "Europe/Rome", "--capture-interval", "10ms"}, printed)
		printed.Close()
	}()
	url, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	db, err := sql.Open("sqlserver", strings.TrimSpace(url))
	require.NoError(t, err)
	defer db.Close()

	var zone string
	require.NoError(t, db.QueryRow(`SELECT CURRENT_TIMEZONE_ID() WHERE OBJECT_ID('cdc.dbo_Prodotti_CT') IS NOT NULL`).Scan(&zone))
	require.Equal(t, "W. Europe Standard Time", zone)
	require.Eventually(t, func() bool {
		var operations int
		return db.QueryRow(`SELECT COUNT(DISTINCT __$operation) FROM cdc.dbo_Prodotti_CT`).Scan(&operations) == nil && operations == 4
	}, 10*time.Second, 20*time.Millisecond)

	stop()
	require.NoError(t, <-ended)
}

func TestUnknownTimeZoneIsRefused(t *testing.T) {
	require.ErrorContains(t, run(t.Context(), []string{"--time-zone", "Mars/Olympus"}, io.Discard), "Mars/Olympus")
}
