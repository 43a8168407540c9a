// Package admission orders the nodes that wait for a slot under some limit, oldest first.
package admission

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Queue has the time since which each node has waited.
type Queue map[string]time.Time

// Ordered returns the nodes, the one that has waited longest first.
func (q Queue) Ordered() []string {
	return slices.SortedFunc(maps.Keys(q), q.Compare)
}

// Compare is negative if node a comes before node b.
func (q Queue) Compare(a, b string) int {
	return cmp.Or(q[a].Compare(q[b]), cmp.Compare(a, b))
}
