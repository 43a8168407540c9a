package drainer

import (
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sickbay/sickbay/pkg/kube"
	"github.com/sickbay/sickbay/pkg/policy/drain"
)

// index keeps a watch's objects by group and name. It is a controller.View.
type index[T any] struct {
	listed <-chan struct{}

	mu     sync.Mutex
	groups map[string]map[string]T
}

func (x *index[T]) Listed() <-chan struct{} { return x.listed }
func (x *index[T]) Err() error              { return nil }

// update stores or removes a value, and returns the one that it replaces.
func (x *index[T]) update(group, name string, value T, deleted bool) (before T) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.groups[group] == nil {
		x.groups[group] = map[string]T{}
	}
	before, x.groups[group][name] = x.groups[group][name], value
	if deleted {
		delete(x.groups[group], name)
	}
	if len(x.groups[group]) == 0 {
		delete(x.groups, group)
	}
	return before
}

func (x *index[T]) in(group string) []T {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Values(x.groups[group]))
}

// budgets is the cluster's PodDisruptionBudgets, by namespace.
type budgets = index[drain.Budget]

func watchBudgets(ctx context.Context, cluster kube.Reader, changed func(budget drain.Budget, edited bool)) *budgets {
	all := &budgets{groups: map[string]map[string]drain.Budget{}}
	all.listed = kube.Watch[*policyv1.PodDisruptionBudget]{
		Client:   cluster.Policy,
		Resource: "poddisruptionbudgets",
		Example:  &policyv1.PodDisruptionBudget{},
		Slim: func(budget *policyv1.PodDisruptionBudget) *policyv1.PodDisruptionBudget {
			budget.ManagedFields, budget.Annotations, budget.Status.Conditions = nil, nil, nil
			return budget
		},
		Changed: func(object *policyv1.PodDisruptionBudget, deleted bool) {
			budget := drain.NewBudget(object)
			before := all.update(budget.Namespace, budget.Name, budget, deleted)
			changed(budget, before.PodDisruptionBudget != nil && (before.UID != budget.UID || before.Generation != budget.Generation))
		},
	}.Start(ctx).Listed()
	return all
}

// markedPods says which nodes have pods with the drainer's marks. It is how a replica finds
// what to take back after a drain has ended, whoever made the marks and whatever the database knows.
type markedPods = index[struct{}]

func watchMarkedPods(ctx context.Context, cluster kube.Reader, enqueue func(node string)) *markedPods {
	all := &markedPods{groups: map[string]map[string]struct{}{}}
	all.listed = kube.Watch[*corev1.Pod]{
		Client:   cluster.Core,
		Resource: "pods",
		Labels:   drain.MarkedLabel,
		Example:  &corev1.Pod{},
		Slim: func(pod *corev1.Pod) *corev1.Pod {
			return &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion},
				Spec:       corev1.PodSpec{NodeName: pod.Spec.NodeName},
			}
		},
		Changed: func(pod *corev1.Pod, deleted bool) {
			if node := pod.Spec.NodeName; node != "" {
				all.update(node, pod.Namespace+"/"+pod.Name, struct{}{}, deleted)
				enqueue(node)
			}
		},
	}.Start(ctx).Listed()
	return all
}
