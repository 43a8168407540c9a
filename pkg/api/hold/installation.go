package hold

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Installation tells apart the copies of sickbay on one cluster.
type Installation struct {
	Namespace string `json:"namespace"`
	// Selector is its --node-selector.
	Selector string `json:"selector,omitempty"`
}

// OtherInstallation returns the namespace of an installation, other than the one in own, that
// holds a node and still selects it, or "". The first to hold a node keeps it until its release.
func (h Holds) OtherInstallation(own string, node *corev1.Node) (namespace string) {
	for _, hold := range h.Holders {
		holder := hold.Installation
		if holder.Namespace == "" || holder.Namespace == own {
			continue
		}
		if selector, err := labels.Parse(holder.Selector); err == nil && selector.Matches(labels.Set(node.Labels)) {
			return holder.Namespace
		}
	}
	return ""
}
