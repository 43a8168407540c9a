package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.uber.org/zap"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sickbay/sickbay/pkg/api/event"
	"github.com/sickbay/sickbay/pkg/gpu"
	"github.com/sickbay/sickbay/pkg/store"
)

const (
	heartbeat = 30 * time.Second
	// faultyEvery is the share of the monitors that get a fault on faultSignal: the last of every ten.
	faultyEvery = 10
	faultSignal = syscall.SIGUSR1
)

// rollout is how long the fleet's monitors take to start: 100 a second, and at least a heartbeat.
func rollout() time.Duration {
	return max(heartbeat, time.Duration(*scaleNodes)*time.Second/100)
}

// runMonitors acts as the monitors of many nodes. It returns only an error.
func runMonitors(nodes []string) error {
	signalled, stop := signal.NotifyContext(context.Background(), faultSignal)
	defer stop()
	for i, node := range nodes {
		link, err := store.NewLink(os.Getenv("MONGODB_URI"), gpu.Agent, zap.NewNop())
		if err != nil {
			return err
		}
		var fault <-chan struct{}
		if i%faultyEvery == faultyEvery-1 {
			fault = signalled.Done()
		}
		time.AfterFunc(rollout()*time.Duration(i)/time.Duration(len(nodes)), func() { actAsMonitor(link, node, fault) })
	}
	select {}
}

// actAsMonitor makes the calls of health-monitor's sender, at its pace. It has one fault once fault is closed.
func actAsMonitor(link *store.Link, node string, fault <-chan struct{}) {
	ctx := context.Background()
	status := store.Monitor{NodeName: node, BootID: rand.Text(), Driver: "580.65.06", HeartbeatSeconds: heartbeat.Seconds()}
	for i := range 8 {
		status.GPUs = append(status.GPUs, store.MonitorGPU{
			UUID: "GPU-" + rand.Text(), Serial: rand.Text()[:13], PCIAddress: fmt.Sprintf("0000:%02x:00.0", i), Model: "NVIDIA H100 80GB HBM3",
		})
	}
	var unsent []*event.Event
	var held []string
	for urgency, started := store.NewStatus, false; ; {
		err := link.Do(ctx, urgency, func(ctx context.Context, db *store.Store) error {
			if _, err := db.Report(ctx, unsent); err != nil {
				return err
			}
			if err := db.CheckCluster(ctx, store.Cluster{}); err != nil {
				return err
			}
			if _, err := db.Reported(ctx, held); err != nil {
				return err
			}
			read, write := db.OpenReportsCaughtUp, db.WriteMonitor
			if started {
				read, write = db.OpenReports, db.RenewMonitor
			}
			if _, err := read(ctx, node, gpu.Agent); err != nil {
				return err
			}
			return write(ctx, status)
		})
		wait := store.UntilHeartbeat(heartbeat, !started)
		if err != nil {
			log.Printf("%s: %.300v", node, err)
			wait = link.RetryAfter(urgency, heartbeat)
		} else {
			unsent, urgency, started = nil, store.Heartbeat, true
		}
		select {
		case <-time.After(wait):
		case <-fault:
			id := bson.NewObjectID().Hex()
			fault, urgency, held = nil, store.NewEvents, []string{id}
			unsent = []*event.Event{{
				Id: id, NodeName: node, Agent: gpu.Agent, ComponentClass: "GPU", CheckName: "XidWatch", ErrorCode: "79", IsFatal: true, Count: 1,
				Entity: status.GPUs[0].UUID, BootId: status.BootID, RecommendedAction: "ContactSupport", GeneratedAt: timestamppb.Now(),
			}}
		}
	}
}
