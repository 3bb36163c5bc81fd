// Grafana's two drivers: lib/pq, which takes results as text, and pgx, which takes them in binary.
package main

import (
	"context"
	"database/sql"
	"log"
	"time"

	_ "github.com/jackc/pgx/v4/stdlib"
	_ "github.com/lib/pq"
)

func main() {
	for _, driver := range []string{"postgres", "pgx"} {
		log.SetPrefix(driver + ": ")
		db, err := sql.Open(driver, "")
		check(err)
		check(db.Ping())
		query(db)
		cancel(db)
	}
}

func query(db *sql.DB) {
	since := time.Date(2024, 3, 10, 11, 15, 0, 250e6, time.FixedZone("Tokyo", 9*3600))
	tx, err := db.BeginTx(context.Background(), &sql.TxOptions{ReadOnly: true})
	check(err)
	var (
		first time.Time
		count int64
		total float64
	)
	row := tx.QueryRow("SELECT min(ts), count(*), sum(price) FROM shop.orders WHERE ts >= $1 AND id < $2", since, 9)
	check(row.Scan(&first, &count, &total))
	if !first.Equal(since) || count != 2 || total != 0.1 {
		log.Fatalln("wrong answer:", first, count, total)
	}
	check(tx.Commit())
}

func cancel(db *sql.DB) {
	ctx, stop := context.WithTimeout(context.Background(), 300*time.Millisecond)
	defer stop()
	if _, err := db.ExecContext(ctx, "SELECT sum(n % 7) FROM generate_series(1, 100000000000000) AS n"); err == nil {
		log.Fatalln("the endless query ended")
	}
}

func check(err error) {
	if err != nil {
		log.Fatalln(err)
	}
}
