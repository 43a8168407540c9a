package reconcile

import (
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sickbay/sickbay/pkg/controller"
	"github.com/sickbay/sickbay/pkg/policy/quarantine"
)

// needsSlot says whether a node needs a slot in the budget, and since when.
type needsSlot func(*quarantine.Config, *corev1.Node) (since time.Time, needs bool)

// slots shares the budget among the workers, and enqueues the nodes whose turn has come.
type slots struct {
	controller *controller.Controller
	needs      needsSlot
	// changed are nodes that may need a slot but have not had their reconcile yet. They join the
	// queue before any slot is granted, so that the oldest fault wins, not the fastest worker.
	changed nodeSet

	mu     sync.Mutex
	cfg    *quarantine.Config
	budget *quarantine.Budget
	// fleet is the budget's count of nodes, for those who must not wait for mu.
	fleet atomic.Int64
}

func newSlots(c *controller.Controller, needs needsSlot) *slots {
	return &slots{controller: c, needs: needs, budget: quarantine.NewBudget(quarantine.Limits{})}
}

// reconfigure applies a config, under which any of the faulty nodes may need a slot.
func (s *slots) reconfigure(cfg *quarantine.Config, faulty []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cfg == cfg {
		return
	}
	s.cfg = cfg
	s.budget.SetLimits(cfg.Budget)
	for _, name := range s.controller.Nodes.Names() {
		s.count(name)
	}
	s.changed.add(faulty...)
}

// observe counts a Node that has changed.
func (s *slots) observe(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count(name)
	s.enqueueNext("")
}

// count reads the Node under the lock, so that an older state is never counted after a newer one.
func (s *slots) count(name string) {
	s.budget.Observe(name, s.controller.Actuator.Node(name))
	s.fleet.Store(int64(s.budget.Usage().Nodes))
}

// take grants a slot to a node that has needed one since a time, or says why there is none. A slot
// whose write fails is kept until release, since the write may have landed all the same.
func (s *slots) take(name string, since time.Time) (refusal string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count(name)
	for other := range s.changed.take() {
		if node := s.controller.Actuator.Node(other); other != name && node != nil {
			if since, needs := s.needs(s.cfg, node); needs {
				s.budget.Join(other, since)
				s.controller.Enqueue(other) // its own reconcile takes the slot, or leaves the queue
			}
		}
	}
	s.budget.Join(name, since)
	s.enqueueNext(name)
	return s.budget.Take(name)
}

// release gives up a node's turn in the queue, and any slot that it has not used.
func (s *slots) release(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count(name)
	s.budget.Leave(name)
	s.enqueueNext(name)
}

// enqueueNext enqueues the nodes for which there is now a slot, apart from the one whose reconcile this is.
func (s *slots) enqueueNext(except string) {
	if !s.budget.Changed() {
		return
	}
	for name := range s.budget.Next() {
		if name != except {
			s.controller.Enqueue(name)
		}
	}
}

func (s *slots) usage() quarantine.Usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.budget.Usage()
}
