// Package workloads reads what the single-replica strategies of pkg/policy/drain need to know about a pod.
package workloads

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sickbay/sickbay/pkg/kube"
	"github.com/sickbay/sickbay/pkg/policy/drain"
)

// DeploymentOf returns the Deployment behind a ReplicaSet's pod, or nil if there is none.
func DeploymentOf(ctx context.Context, cluster kube.Reader, pod *corev1.Pod) (*appsv1.Deployment, error) {
	name, err := deploymentName(ctx, cluster, pod)
	var deployment *appsv1.Deployment
	if name != "" {
		deployment, err = cluster.Deployments(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	}
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading its Deployment, for [singleReplica]: %w", err)
	}
	return deployment, nil
}

func deploymentName(ctx context.Context, cluster kube.Reader, pod *corev1.Pod) (string, error) {
	if replacement := drain.ReadReplacement(pod); replacement != nil && replacement.Strategy == drain.StrategySurge {
		return replacement.Deployment, nil
	}
	set, err := cluster.ReplicaSets(pod.Namespace).Get(ctx, metav1.GetControllerOfNoCopy(pod).Name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	if owner := metav1.GetControllerOfNoCopy(set); owner != nil && owner.Kind == "Deployment" {
		return owner.Name, nil
	}
	return "", nil
}

// Read returns a pod's Workload. podsOf lists a Deployment's pods, and draining says which nodes are being drained.
func Read(ctx context.Context, cluster kube.Reader, pod *corev1.Pod, podsOf func(*appsv1.Deployment) ([]*corev1.Pod, error), draining func(node string) bool) (found drain.Workload, err error) {
	found.Draining = draining
	if found.Deployment, err = DeploymentOf(ctx, cluster, pod); err != nil || found.Deployment == nil {
		return found, err
	}
	if found.Pods, err = podsOf(found.Deployment); err != nil {
		return found, err
	}
	if underWay := drain.ReadReplacement(pod); underWay != nil && underWay.Strategy == drain.StrategySurge {
		return found, nil
	}
	for _, volume := range pod.Spec.Volumes {
		if source := volume.PersistentVolumeClaim; source != nil {
			claim, err := cluster.Claims(pod.Namespace).Get(ctx, source.ClaimName, metav1.GetOptions{})
			if err != nil {
				return found, fmt.Errorf("reading its volume claim, for [singleReplica]: %w", err)
			}
			found.Claims = append(found.Claims, claim)
		}
	}
	return found, nil
}
