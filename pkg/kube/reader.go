package kube

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// Clients can change a cluster. In a service only package actuator holds them.
type Clients struct {
	kubernetes.Interface
	Metadata metadata.Interface
	Config   *rest.Config
}

// NewClients prepares the clients. It sends no request.
func NewClients(config *rest.Config) (clients Clients, err error) {
	clients.Config = config
	if clients.Interface, err = kubernetes.NewForConfig(config); err == nil {
		clients.Metadata, err = metadata.NewForConfig(config)
	}
	if err != nil {
		return clients, fmt.Errorf("making the Kubernetes client: %w", err)
	}
	return clients, nil
}

// Readable is one resource, such as pods, with only the verbs that read.
type Readable[T, List any] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	List(ctx context.Context, options metav1.ListOptions) (List, error)
	Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error)
}

// Reader is a client that cannot write. Each field but Live takes a namespace.
type Reader struct {
	Pods        func(string) Readable[*corev1.Pod, *corev1.PodList]
	Claims      func(string) Readable[*corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaimList]
	Budgets     func(string) Readable[*policyv1.PodDisruptionBudget, *policyv1.PodDisruptionBudgetList]
	Deployments func(string) Readable[*appsv1.Deployment, *appsv1.DeploymentList]
	ReplicaSets func(string) Readable[*appsv1.ReplicaSet, *appsv1.ReplicaSetList]
	Jobs        func(string) Readable[*batchv1.Job, *batchv1.JobList]
	// Metadata reads one object of any resource, without its spec and status.
	Metadata func(ctx context.Context, resource schema.GroupVersionResource, namespace, name string) (*metav1.PartialObjectMetadata, error)
	// Live asks the API server whether it answers.
	Live func(context.Context) error
	// Core and Policy are for a Watch.
	Core, Policy cache.Getter
}

// Reader returns the part of the clients that reads.
func (c Clients) Reader() Reader {
	core, apps := c.CoreV1(), c.AppsV1()
	return Reader{
		Pods: func(in string) Readable[*corev1.Pod, *corev1.PodList] { return core.Pods(in) },
		Claims: func(in string) Readable[*corev1.PersistentVolumeClaim, *corev1.PersistentVolumeClaimList] {
			return core.PersistentVolumeClaims(in)
		},
		Budgets: func(in string) Readable[*policyv1.PodDisruptionBudget, *policyv1.PodDisruptionBudgetList] {
			return c.PolicyV1().PodDisruptionBudgets(in)
		},
		Deployments: func(in string) Readable[*appsv1.Deployment, *appsv1.DeploymentList] { return apps.Deployments(in) },
		ReplicaSets: func(in string) Readable[*appsv1.ReplicaSet, *appsv1.ReplicaSetList] { return apps.ReplicaSets(in) },
		Jobs:        func(in string) Readable[*batchv1.Job, *batchv1.JobList] { return c.BatchV1().Jobs(in) },
		Metadata: func(ctx context.Context, resource schema.GroupVersionResource, namespace, name string) (*metav1.PartialObjectMetadata, error) {
			return c.Metadata.Resource(resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
		},
		Live: func(ctx context.Context) error {
			if err := core.RESTClient().Get().AbsPath("/livez").Do(ctx).Error(); err != nil {
				return fmt.Errorf("reaching the API server: %w", err)
			}
			return nil
		},
		Core: core.RESTClient(), Policy: c.PolicyV1().RESTClient(),
	}
}
