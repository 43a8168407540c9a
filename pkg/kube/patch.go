package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MergePatch returns the JSON merge patch from one state of an object to another. It fails if the
// object has changed since before was read: lists are replaced as a whole, so a patch from a stale
// copy would erase someone else's taint or owner.
func MergePatch[T any, P interface {
	*T
	metav1.Object
}](before, after P) ([]byte, error) {
	unversioned := *before // so that the patch carries the version
	P(&unversioned).SetResourceVersion("")
	from, fromErr := json.Marshal(P(&unversioned))
	to, toErr := json.Marshal(after)
	if err := errors.Join(fromErr, toErr); err != nil {
		return nil, fmt.Errorf("encoding %s: %w", before.GetName(), err)
	}
	return jsonpatch.CreateMergePatch(from, to)
}

// NodePatch is MergePatch for the parts of a Node that sickbay writes. It is nil if they are the same.
// It is written out, since a burst makes one for every node and MergePatch decodes both sides again.
func NodePatch(before, after *corev1.Node) ([]byte, error) {
	var patch struct {
		Metadata struct {
			Annotations     map[string]*string `json:"annotations,omitempty"`
			Labels          map[string]*string `json:"labels,omitempty"`
			ResourceVersion string             `json:"resourceVersion"`
		} `json:"metadata"`
		Spec struct {
			Taints        *[]corev1.Taint `json:"taints,omitempty"`
			Unschedulable *bool           `json:"unschedulable,omitempty"`
		} `json:"spec,omitzero"`
	}
	meta, spec := &patch.Metadata, &patch.Spec
	meta.ResourceVersion = before.ResourceVersion
	meta.Labels, meta.Annotations = changedKeys(before.Labels, after.Labels), changedKeys(before.Annotations, after.Annotations)
	if before.Spec.Unschedulable != after.Spec.Unschedulable {
		spec.Unschedulable = &after.Spec.Unschedulable
	}
	if !slices.Equal(before.Spec.Taints, after.Spec.Taints) {
		spec.Taints = &after.Spec.Taints
	}
	if len(meta.Labels)+len(meta.Annotations) == 0 && spec.Unschedulable == nil && spec.Taints == nil {
		return nil, nil
	}
	return json.Marshal(patch)
}

// changedKeys returns the new value of each key that differs, or nil for one that is gone.
func changedKeys(before, after map[string]string) map[string]*string {
	changed := map[string]*string{}
	for key := range before {
		if _, kept := after[key]; !kept {
			changed[key] = nil
		}
	}
	for key, value := range after {
		if earlier, existed := before[key]; !existed || earlier != value {
			changed[key] = new(value)
		}
	}
	return changed
}
