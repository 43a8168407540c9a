package api

import "time"

const (
	// LockNamespace holds one Lease for each locked node, with the node's name.
	LockNamespace = "kube-node-maintenance"
	// SickbayHolder is the identity under which maintenance-lock holds nodes.
	SickbayHolder = "sickbay-maintenance-lock"
	// MaxLockDuration is the longest that a lock may last without being renewed.
	MaxLockDuration = time.Hour
)

// Lock says who holds a node's maintenance Lease. The zero value is a free node.
type Lock struct {
	Holder string    `json:"holder,omitempty"`
	Since  time.Time `json:"since,omitzero"`
	// Until is when the hold lapses unless it is renewed. It is zero for an admin's.
	Until time.Time `json:"until,omitzero"`
}

// Held reports whether anyone holds the node.
func (l Lock) Held() bool {
	return l.Holder != ""
}

// Foreign reports whether a party other than sickbay holds the node.
func (l Lock) Foreign() bool {
	return l.Held() && l.Holder != SickbayHolder
}
