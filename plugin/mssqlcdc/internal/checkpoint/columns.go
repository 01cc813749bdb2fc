package checkpoint

import (
	"errors"
	"math/big"
	"slices"
)

// typeList numbers the distinct types of a checkpoint's columns, for its stored form.
type typeList struct {
	types   []ColumnType
	numbers map[ColumnType]int
}

// pack returns the columns' ids as a hexadecimal bit field, and the number of each one's type.
func (l *typeList) pack(columns []Column) (ids string, numbers []int) {
	if len(columns) == 0 {
		return "", nil
	}
	if l.numbers == nil {
		l.numbers = map[ColumnType]int{}
	}
	var bits big.Int
	numbers = make([]int, len(columns))
	for i, column := range columns {
		number, listed := l.numbers[column.Type]
		if !listed {
			number = len(l.types)
			l.numbers[column.Type], l.types = number, append(l.types, column.Type)
		}
		numbers[i] = number
		bits.SetBit(&bits, int(column.ID), 1)
	}
	return bits.Text(16), numbers
}

// unpackColumns is the reverse of pack. Format 1 has the ids alone.
func unpackColumns(ids string, numbers []int, types []ColumnType) (columns []Column, err error) {
	bits, ok := new(big.Int).SetString("0"+ids, 16)
	if !ok {
		return nil, errors.New("a table's column ids are not hexadecimal")
	}
	for id := range bits.BitLen() {
		if bits.Bit(id) == 1 {
			columns = append(columns, Column{ID: int64(id)})
		}
	}
	unlisted := func(number int) bool { return number < 0 || number >= len(types) }
	if len(numbers) > 0 && len(numbers) != len(columns) || slices.ContainsFunc(numbers, unlisted) {
		return nil, errors.New("a table's types do not fit its columns")
	}
	for i, number := range numbers {
		columns[i].Type = types[number]
	}
	return columns, nil
}
