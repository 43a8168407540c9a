// Package cluster is the command line's way to one installation of sickbay: the Kubernetes API
// with the user's own credentials, the database, and the services' live configs.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/sickbay/sickbay/pkg/api/control"
	"github.com/sickbay/sickbay/pkg/kube"
	"github.com/sickbay/sickbay/pkg/service"
)

// Options are the flags that say where sickbay is.
type Options struct {
	Kubeconfig, Context string
	// Namespace is sickbay's own.
	Namespace string
	// Selector narrows the fleet to the nodes with some labels.
	Selector string
	// RequestTimeout bounds a request to the API server, and DatabaseTimeout the wait for a primary.
	RequestTimeout, DatabaseTimeout time.Duration
	// QuarantineFile and DrainerFile, if set, stand in for the live configs.
	QuarantineFile, DrainerFile string
}

// DefaultNamespace is where sickbay is taken to run, unless a flag says otherwise.
func DefaultNamespace() string {
	return cmp.Or(os.Getenv("POD_NAMESPACE"), service.DefaultNamespace)
}

// Cluster is a connection. With only its Options set, it can still reach MONGODB_URI.
type Cluster struct {
	Options
	Client kubernetes.Interface
	Reader kube.Reader
	Clock  *kube.Clock
	// REST has no timeout, for watches and tunnels.
	REST *rest.Config

	metadata metadata.Interface
	database database
}

// Connect prepares a connection. It sends no request.
func Connect(options Options) (*Cluster, error) {
	config, err := kube.Config(options.Kubeconfig, options.Context, "sickbay/"+service.Version())
	if err != nil {
		return nil, err
	}
	config.DisableCompression = false // a laptop is far from its cluster
	clock := kube.NewClock(config)
	timed := rest.CopyConfig(config)
	timed.Timeout = options.RequestTimeout
	clients, err := kube.NewClients(timed)
	if err != nil {
		return nil, err
	}
	return &Cluster{Options: options, REST: config, Client: clients.Interface, Reader: clients.Reader(), Clock: clock, metadata: clients.Metadata}, nil
}

// User returns the name under which the API server knows the user.
func (c *Cluster) User(ctx context.Context) (string, error) {
	review, err := c.Client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("asking the API server who you are: %w", err)
	}
	return review.Status.UserInfo.Username, nil
}

// Control returns the pause and the silences. With an error, what could be read still holds.
func (c *Cluster) Control(ctx context.Context) (control.State, error) {
	configMap, err := c.Client.CoreV1().ConfigMaps(c.Namespace).Get(ctx, control.ConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return control.State{}, nil
	}
	if err != nil {
		return control.State{}, fmt.Errorf("reading the pause and the silences: %w", err)
	}
	return control.Read(configMap)
}
