// Package xid explains the driver's Xid and SXid reports: what each means, whether it is
// fatal, and what repairs it. The catalogue is the two tables beside this file.
package xid

import (
	_ "embed" // for the catalogue
	"strconv"
	"strings"

	"github.com/sickbay/sickbay/pkg/gpu"
)

// Entry is a row of the catalogue: codes that mean the same and call for the same.
type Entry struct {
	gpu.Severity
	Codes   []int
	Meaning string
	// Decoded means that the report's text decides, and Severity is the worse outcome.
	Decoded bool
}

var (
	//go:embed xid.tsv
	xidTable string
	//go:embed sxid.tsv
	sxidTable string
)

// The catalogue, in the order of each entry's first code.
var (
	Xids  = readTable(xidTable)
	SXids = readTable(sxidTable)
)

func readTable(table string) []Entry {
	var entries []Entry
	for line := range strings.Lines(table) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		columns := strings.Split(strings.TrimSpace(line), "\t")
		entry := Entry{
			Severity: gpu.Severity{Fatal: columns[1] != "no", Action: columns[2]},
			Decoded:  columns[1] == "decoded",
			Meaning:  columns[3],
		}
		for field := range strings.FieldsSeq(columns[0]) {
			code, err := strconv.Atoi(field)
			if err != nil {
				panic("the built-in Xid catalogue is broken: " + err.Error())
			}
			entry.Codes = append(entry.Codes, code)
		}
		entries = append(entries, entry)
	}
	return entries
}
