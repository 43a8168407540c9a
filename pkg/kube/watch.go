package kube

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// Object is a pointer to a Kubernetes object, such as *corev1.Pod.
type Object interface {
	runtime.Object
	metav1.ObjectMetaAccessor
}

// Watch describes an informer.
type Watch[T Object] = watchAs[T, T]

// watchAs follows objects of type T, and keeps them as Kept.
type watchAs[T Object, Kept metav1.ObjectMetaAccessor] struct {
	Client    cache.Getter
	Resource  string
	Namespace string
	Labels    string
	Fields    string
	// Example is an empty object of the watched type.
	Example T
	// Slim cuts each object down before it is cached. It may be nil if Kept is T.
	Slim func(T) Kept
	// Changed is called, from one goroutine, for each object that appears, changes or goes.
	Changed func(object Kept, deleted bool)
}

// Cache is a running Watch.
type Cache[T metav1.ObjectMetaAccessor] struct {
	*Progress
	store cache.Store
}

// Progress says how current a Cache is.
type Progress struct {
	informer cache.Controller
	resource string
	link     *link
}

// Start lists and watches until ctx ends.
func (w watchAs[T, Kept]) Start(ctx context.Context) *Cache[Kept] {
	source := cache.NewFilteredListWatchFromClient(w.Client, w.Resource, w.Namespace, func(list *metav1.ListOptions) {
		list.LabelSelector, list.FieldSelector = w.Labels, w.Fields
		if !list.Watch && list.ResourceVersion == "0" {
			list.ResourceVersion = "" // "0" lets a lagging API server answer with the past
		}
	})
	linked := &link{open: source.WatchFuncWithContext}
	source.WatchFuncWithContext = linked.watch
	options := cache.InformerOptions{
		ListerWatcher: source,
		ObjectType:    w.Example,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(object any) { w.Changed(object.(Kept), false) },
			UpdateFunc: func(_, object any) { w.Changed(object.(Kept), false) },
			DeleteFunc: func(object any) {
				if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
					object = missed.Obj
				}
				w.Changed(object.(Kept), true)
			},
		},
	}
	if w.Slim != nil {
		options.Transform = func(object any) (any, error) {
			if whole, ok := object.(T); ok { // an object of the first list comes by twice
				return w.Slim(whole), nil
			}
			return object, nil
		}
	}
	store, informer := cache.NewInformerWithOptions(options)
	go informer.RunWithContext(ctx)
	return &Cache[Kept]{store: store, Progress: &Progress{informer: informer, resource: w.Resource, link: linked}}
}

// Listed is closed once Changed has been called for every object of the first list.
func (p *Progress) Listed() <-chan struct{} {
	return p.informer.HasSyncedChecker().Done()
}

// IsListed reports whether Listed is closed.
func (p *Progress) IsListed() bool {
	return p.informer.HasSynced()
}

// Resource returns what is watched, such as "nodes".
func (p *Progress) Resource() string {
	return p.resource
}

// Err says why the cache may be stale, or is nil while changes are arriving.
func (p *Progress) Err() error {
	if !p.link.current() {
		return fmt.Errorf("not following %s: waiting for the API server", p.resource)
	}
	return nil
}

// Get returns an object by its "namespace/name" or "name", or nil. It must not be changed.
func (c *Cache[T]) Get(key string) T {
	found, _, _ := c.store.GetByKey(key) // this store has no errors
	object, _ := found.(T)
	return object
}
