package reconcile

import "sync"

// nodeSet collects the names of nodes for a later look. Adding never waits for that look.
type nodeSet struct {
	mu    sync.Mutex
	names map[string]bool
}

func (s *nodeSet) add(names ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.names == nil {
		s.names = map[string]bool{}
	}
	for _, name := range names {
		s.names[name] = true
	}
}

// take empties the set, and returns what it held.
func (s *nodeSet) take() map[string]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := s.names
	s.names = nil
	return names
}
