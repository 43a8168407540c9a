// Package drain is the drain policy: node-drainer's config, and what a drain does with each
// pod. It does no I/O, so the drainer, its status and the command line share one answer.
package drain

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Exempt says why no drain ever touches a pod, whatever the config, or returns "".
// ownNamespace is where sickbay runs.
func Exempt(pod *corev1.Pod, ownNamespace string) (reason string) {
	_, isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case isSystemNamespace(pod.Namespace):
		return "it is in a system namespace"
	case pod.Namespace == ownNamespace:
		return "it is in sickbay's own namespace"
	case isMirror:
		return "it is a mirror pod"
	case owner != nil && owner.Kind == "DaemonSet":
		return "it belongs to a DaemonSet"
	}
	return ""
}

func isSystemNamespace(name string) bool {
	return strings.HasPrefix(name, "kube-") || strings.HasPrefix(name, "openshift-")
}
