package nodelock_test

import (
	"context"
	"errors"
	"log"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/sickbay/sickbay/pkg/nodelock"
)

// An upgrader holds a node while it writes a new image to its disk.
func Example() {
	ctx := context.Background()
	cluster, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	client := kubernetes.NewForConfigOrDie(cluster)
	node, err := client.CoreV1().Nodes().Get(ctx, "gpu-7", metav1.GetOptions{})
	if err != nil {
		log.Fatal(err)
	}

	lock := nodelock.Lock{Client: client, Holder: "os-upgrader", Duration: 10 * time.Minute}
	err = lock.Do(ctx, node, func(ctx context.Context) error {
		log.Print("writing the image") // ctx ends if the lock is lost
		return ctx.Err()
	})
	if held, busy := errors.AsType[*nodelock.HeldError](err); busy {
		log.Printf("%s has had the node since %s; trying later", held.Holder, held.Since)
	} else if err != nil {
		log.Fatal(err)
	}
}
