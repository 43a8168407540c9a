// Package nodelock is the per-node maintenance lock: the Lease kube-node-maintenance/<node>.
// Whoever reboots, upgrades or empties a node takes it first.
package nodelock

import (
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"

	"github.com/sickbay/sickbay/pkg/api"
)

const (
	// Namespace holds one Lease for each node, with the node's name.
	Namespace = api.LockNamespace
	// SickbayHolder is the identity under which maintenance-lock holds nodes.
	SickbayHolder = api.SickbayHolder
	// AdminPrefix starts the identity of a person's hold, which never expires.
	AdminPrefix = "kubeadm"
	// ClockSkew is how long past its end a Lease is still respected.
	ClockSkew = 3 * time.Second
)

// Status says who holds a node. The zero value is a free node.
type Status = api.Lock

// Inspect reads a node's Lease, which may be nil, as of now.
func Inspect(lease *coordinationv1.Lease, now time.Time) Status {
	if lease == nil || ptr.Deref(lease.Spec.HolderIdentity, "") == "" {
		return Status{}
	}
	status := Status{Holder: *lease.Spec.HolderIdentity, Since: lease.CreationTimestamp.Time}
	if lease.Spec.AcquireTime != nil {
		status.Since = lease.Spec.AcquireTime.Time
	}
	if strings.HasPrefix(status.Holder, AdminPrefix) {
		return status
	}

	renewed := status.Since
	if lease.Spec.RenewTime != nil {
		renewed = lease.Spec.RenewTime.Time
	}
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	status.Until = renewed.Add(duration + ClockSkew)
	if duration <= 0 || !now.Before(status.Until) {
		return Status{}
	}
	return status
}
