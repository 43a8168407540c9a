package hold

import (
	"encoding/json"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sickbay/sickbay/pkg/api/event"
)

// RepairRequest is how fault-quarantine asks maintenance-lock to repair a node once it is drained.
type RepairRequest struct {
	// Faults are the reasons for the drain, gravest first.
	Faults []FaultRef `json:"faults"`
}

// FaultKind is what the repeats of a fault have in common.
type FaultKind struct {
	Agent  string `json:"agent,omitempty"`
	Check  string `json:"check,omitempty"`
	Code   string `json:"code,omitempty"`
	Entity string `json:"entity,omitempty"`
	Fatal  bool   `json:"fatal,omitempty"`
	// Action is the fault's recommendedAction.
	Action string `json:"action,omitempty"`
}

// KindOf returns the kind of a fault.
func KindOf(fault *event.Event) FaultKind {
	return FaultKind{
		Agent: fault.Agent, Check: fault.CheckName, Code: fault.ErrorCode, Entity: fault.Entity,
		Fatal: fault.IsFatal, Action: fault.RecommendedAction,
	}
}

// FaultRef is enough of a fault to name it, and to tell which recovery clears it.
type FaultRef struct {
	ID string `json:"id,omitempty"`
	FaultKind
	At time.Time `json:"at"`
}

// Event returns the fault as an event of a node.
func (f FaultRef) Event(node string) *event.Event {
	return &event.Event{
		Id: f.ID, NodeName: node, Agent: f.Agent, CheckName: f.Check, ErrorCode: f.Code, Entity: f.Entity,
		IsFatal: f.Fatal, RecommendedAction: f.Action, GeneratedAt: timestamppb.New(f.At),
	}
}

// migrateRepair fills in the request of a hold from the first release, which kept it in its detail.
func (h *Hold) migrateRepair() {
	var detail struct {
		Faults []struct {
			FaultRef
			Drains bool `json:"drains"`
		} `json:"faults"`
	}
	if h == nil || h.Drain == "" || h.Repair != nil || json.Unmarshal(h.Detail, &detail) != nil {
		return
	}
	h.Repair = &RepairRequest{}
	for _, fault := range detail.Faults {
		if fault.Drains {
			h.Repair.Faults = append(h.Repair.Faults, fault.FaultRef)
		}
	}
}
