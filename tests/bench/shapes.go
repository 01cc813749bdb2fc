package main

import (
	"fmt"
	"strings"
	"time"
)

// shape is a table and a way to fill it.
type shape struct {
	name, columns string
	row           func(i int) []any
}

var epoch = time.Date(2027, 1, 2, 9, 0, 0, 0, time.UTC)

var narrow = shape{
	name: "narrow",
	columns: "id int PRIMARY KEY, account bigint, name nvarchar(50), code varchar(20), amount decimal(18,2), " +
		"updated datetime2, active bit, ref uniqueidentifier",
	row: func(i int) []any {
		return []any{
			i, int64(i) * 1_000_003, fmt.Sprint("Customer number ", i), fmt.Sprintf("SKU-%08d", i), fmt.Sprintf("%d.%02d", i%100_000, i%100),
			epoch.Add(time.Duration(i) * 1_234_500), i%2 == 0, fmt.Sprintf("%08x-4455-6677-8899-aabbccddeeff", i),
		}
	},
}

var prose = strings.Repeat("The quick brown fox jumps over the lazy dog. ", 20)

var wide = shape{
	name: "wide",
	columns: narrow.columns + ", street nvarchar(100), city nvarchar(50), country char(2), email varchar(100), quantity int, " +
		"priority smallint, weight float, tax decimal(9,4), total money, born date, created datetime2, notes nvarchar(max)",
	row: func(i int) []any {
		return append(narrow.row(i),
			fmt.Sprint(i%500, " Long Acacia Avenue"), "Milano", "IT", fmt.Sprintf("customer%d@example.com", i), i%1000,
			i%5, float64(i%10_000)/8, "0.2200", fmt.Sprintf("%d.50", i%10_000), epoch.AddDate(-30, 0, i%3650).Truncate(24*time.Hour), epoch, prose[i%45:][:800])
	},
}

// accented has a non-ASCII letter in each word of its names and notes that has a u.
func accented(plain shape) shape {
	return shape{plain.name + " accented", plain.columns, func(i int) []any {
		values := plain.row(i)
		for j, value := range values {
			if text, ok := value.(string); ok && strings.Contains(text, " ") {
				values[j] = strings.ReplaceAll(text, "u", "ü")
			}
		}
		return values
	}}
}

// kind is a column type and its value in row i.
type kind struct {
	sqlType string
	value   func(i int) any
}

var (
	integer   = kind{"int", func(i int) any { return i }}
	word      = kind{"nvarchar(30)", func(i int) any { return fmt.Sprint("word ", i) }}
	amount    = kind{"decimal(18,4)", func(i int) any { return fmt.Sprintf("%d.%04d", i, i%10_000) }}
	hugeValue = kind{"decimal(38,10)", func(i int) any { return fmt.Sprintf("123456789012345%d.0123456789", i) }}
	day       = kind{"date", func(i int) any { return epoch.AddDate(0, 0, i%3650).Truncate(24 * time.Hour) }}
	instant   = kind{"datetime2", func(i int) any { return epoch.Add(time.Duration(i) * 1_234_500) }}

	manyColumns      = repeating("300 columns", 299, 1, integer, word, amount, instant)
	mostlyNull       = repeating("100 columns, 90% NULL", 99, 10, integer, word, amount, instant)
	decimalsAndDates = repeating("decimals and dates", 24, 1, amount, day, hugeValue, instant)
)

// repeating has a key and then columns of the kinds in turn. One value in `oneIn` is not NULL.
func repeating(name string, columns, oneIn int, kinds ...kind) shape {
	declarations := []string{"id int PRIMARY KEY"}
	for c := range columns {
		declarations = append(declarations, fmt.Sprintf("c%d %s", c, kinds[c%len(kinds)].sqlType))
	}
	return shape{name, strings.Join(declarations, ", "), func(i int) []any {
		values := make([]any, 1+columns)
		values[0] = i
		for c := i % oneIn; c < columns; c += oneIn {
			values[1+c] = kinds[c%len(kinds)].value(i + c)
		}
		return values
	}}
}

// withValue has one text value of a given size in each row.
func withValue(megabytes int) shape {
	text := strings.Repeat(prose, megabytes<<20/len(prose))
	return shape{fmt.Sprint(megabytes, " MB values"), "id int PRIMARY KEY, body varchar(max)", func(i int) []any { return []any{i, text} }}
}
