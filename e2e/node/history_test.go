//go:build linux

package node

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

const stateLabel = "gpu.health/state"

// history keeps every version of the Node, so that a test can ask about states that did not last.
// It prints each change.
type history struct {
	start time.Time

	mu       sync.Mutex
	versions []*corev1.Node
}

func recordHistory(t *testing.T, kube kubernetes.Interface) *history {
	t.Helper()
	h := &history{start: time.Now()}
	factory := informers.NewSharedInformerFactory(kube, 0)
	_, err := factory.Core().V1().Nodes().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(old, updated any) {
			node := updated.(*corev1.Node)
			if describe(node) != describe(old.(*corev1.Node)) {
				h.note("node: " + describe(node))
			}
			h.mu.Lock()
			defer h.mu.Unlock()
			h.versions = append(h.versions, node)
		},
	})
	must(t, err)
	factory.Start(t.Context().Done())
	return h
}

// note prints at once, which testing.T.Logf does only with -v, and from any goroutine.
func (h *history) note(text string) {
	fmt.Printf("%7s %s\n", time.Since(h.start).Round(time.Second), text)
}

// restart forgets all versions before the present one.
func (h *history) restart(present *corev1.Node) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.versions = []*corev1.Node{present}
}

func (h *history) all() []*corev1.Node {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.versions)
}

func (h *history) ever(holds func(*corev1.Node) bool) bool {
	return slices.ContainsFunc(h.all(), holds)
}

// boots returns how many boots the node has been seen in.
func (h *history) boots() int {
	ids := map[string]bool{}
	for _, node := range h.all() {
		ids[node.Status.NodeInfo.BootID] = true
	}
	return len(ids)
}

func describe(node *corev1.Node) string {
	var conditions []corev1.NodeConditionType
	for _, condition := range node.Status.Conditions {
		if condition.Status == corev1.ConditionTrue {
			conditions = append(conditions, condition.Type)
		}
	}
	return fmt.Sprintf("boot=%.8s cordoned=%t state=%q %v", node.Status.NodeInfo.BootID, node.Spec.Unschedulable, node.Labels[stateLabel], conditions)
}
