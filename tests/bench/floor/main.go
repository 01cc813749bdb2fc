// Command floor has go-mssqldb read the rows of a query, does nothing with them, and prints how many there were.
// No reader that gets the same values from that driver can take much less CPU.
package main

import (
	"database/sql"
	"fmt"
	"log"
	"os"
	"runtime/debug"

	_ "github.com/microsoft/go-mssqldb"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: floor CONNECTION_STRING QUERY")
	}
	debug.SetGCPercent(1600) // a collection for each 64 MB, which is no more often than in connect
	db, err := sql.Open("sqlserver", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	rows, err := db.Query(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	count := 0
	for rows.Next() {
		count++
	}
	if err := rows.Err(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(count)
}
