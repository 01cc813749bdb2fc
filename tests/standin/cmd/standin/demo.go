package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"time"

	_ "github.com/microsoft/go-mssqldb"
)

const demoSchema = `
CREATE TABLE dbo.Prodotti (ID int PRIMARY KEY, Nome nvarchar(100), Prezzo decimal(10,2));
EXEC sys.sp_cdc_enable_db;
EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N'Prodotti', @role_name = NULL;`

// demoSteps are taken in turn. Each round adds two products and withdraws one, or two once the shop is full.
var demoSteps = []string{
	`INSERT INTO dbo.Prodotti (ID, Nome, Prezzo) VALUES (@id, @name, 1.10 + @id % 9)`,
	`UPDATE dbo.Prodotti SET Prezzo = Prezzo + 0.10 WHERE ID = @id`,
	`INSERT INTO dbo.Prodotti (ID, Nome, Prezzo) VALUES (@id + 1, @name + N' del giorno', 0.90 + @id % 9)`,
	`UPDATE dbo.Prodotti SET Prezzo = Prezzo * 0.8 WHERE ID = @id + 1`,
	`DELETE FROM dbo.Prodotti WHERE ID IN (@id + 1, @id - 100)`,
}

var demoProducts = []string{"Caffè", "Cornetto", "Tiramisù", "Focaccia", "Gelato", "Babà", "Cannolo"}

// runDemo creates the shop, calls ready, and commits five transactions a second until ctx ends.
func runDemo(ctx context.Context, url string, ready func()) error {
	db, err := sql.Open("sqlserver", url)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, demoSchema); err != nil {
		return fmt.Errorf("creating the demo table: %w", err)
	}
	ready()

	ticker := time.NewTicker(200 * time.Millisecond)
	defer ticker.Stop()
	for step := 0; ; step++ {
		round := step / len(demoSteps)
		_, err := db.ExecContext(ctx, demoSteps[step%len(demoSteps)],
			sql.Named("id", 2*round+1), sql.Named("name", demoProducts[round%len(demoProducts)]))
		// Someone trying things out may have changed the table. That is no reason to stop serving them.
		if err != nil && ctx.Err() == nil {
			log.Printf("demo: %v", err)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}
