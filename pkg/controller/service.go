// Package controller is what fault-quarantine, node-drainer and maintenance-lock share: a queue of
// node names, the caches that feed it, leader election, and deferred conditions and Events.
package controller

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/go-logr/zapr"
	"k8s.io/apimachinery/pkg/labels"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/sickbay/sickbay/pkg/config"
	"github.com/sickbay/sickbay/pkg/kube"
	"github.com/sickbay/sickbay/pkg/service"
)

// Service describes a program that acts on nodes.
type Service[C any] struct {
	Name  string
	Parse config.Parser[C]
	// Elect lets only one replica run at a time. Without it, Run must set the actuator's Authority.
	Elect bool
	// Start, if set, begins what every replica does, standbys too. It must not block.
	Start func(ctx context.Context, process *service.Process) error
	// Run sets up the service's own views, and calls Controller.Run. With Elect it is called
	// once for each term as leader, with a new Controller, and must keep no state between terms.
	Run func(ctx context.Context, c *Controller, live *config.Live[C]) error
}

// Main runs the service as service.Service.Main does. A reloaded config enqueues every node.
func (s Service[C]) Main() {
	selector := flag.String("node-selector", "", "act only on nodes that match this label `selector`")
	service.Service[C]{Name: s.Name, Parse: s.Parse, Run: func(ctx context.Context, process *service.Process, live *config.Live[C]) error {
		return s.run(ctx, process, live, *selector)
	}}.Main()
}

func (s Service[C]) run(ctx context.Context, process *service.Process, live *config.Live[C], selector string) error {
	klog.SetLogger(zapr.NewLogger(process.Log.Named("kubernetes")))
	if _, err := labels.Parse(selector); err != nil {
		return fmt.Errorf("reading --node-selector: %w", err)
	}
	cluster, err := kube.Config(process.Kubeconfig, "", "sickbay-"+s.Name+"/"+service.Version())
	if err != nil {
		return err
	}
	clock := kube.NewClock(cluster)
	core, err := corev1client.NewForConfig(cluster)
	if err != nil {
		return fmt.Errorf("making the Kubernetes client: %w", err)
	}
	ctx = guardDatabase(ctx, process.Store, core)
	if s.Start != nil {
		if err := s.Start(ctx, process); err != nil {
			return err
		}
	}

	var current atomic.Pointer[Controller]
	live.OnChange(func() {
		if c := current.Load(); c != nil {
			c.EnqueueAll()
		}
	})
	term := func(ctx context.Context, authority func() string) error {
		var background sync.WaitGroup
		defer background.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		c, err := newController(process, cluster, clock, selector, &background)
		if err != nil {
			return err
		}
		c.Actuator.Authority = authority
		current.Store(c)
		defer current.Store(nil)
		return s.Run(ctx, c, live)
	}
	if s.Elect {
		err = lead(ctx, process, cluster, term)
	} else {
		err = term(ctx, nil)
	}
	return cmp.Or(context.Cause(ctx), err)
}
