package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/options"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

const (
	mongoPort = "27017"
	loopback  = "127.0.0.1"
)

// dialPod connects to one member through the API server, as kubectl port-forward would.
func (c *Cluster) dialPod(ctx context.Context, pod *corev1.Pod, uri, secret string) (*Database, error) {
	if pod.Status.Phase != corev1.PodRunning {
		return nil, fmt.Errorf("it is %s", pod.Status.Phase)
	}
	stop := make(chan struct{})
	entrance, err := c.forward(ctx, pod, stop)
	if err != nil {
		close(stop)
		return nil, fmt.Errorf("forwarding its port: %w", err)
	}
	// The member keeps the name that the URI gives it, which is the one on its certificate.
	host := net.JoinHostPort(pod.Name, mongoPort)
	for _, named := range options.Client().ApplyURI(strings.TrimSpace(uri)).Hosts {
		if strings.HasPrefix(named, pod.Name+".") {
			host = named
		}
	}
	through := options.Client().SetHosts([]string{host}).SetDirect(true).SetDialer(entrance)
	route := fmt.Sprintf("a port-forward to pod %s, with Secret %s", pod.Name, secret)
	return c.dial(ctx, uri, route, through, func() { close(stop) })
}

// forward opens a tunnel that lasts until stop is closed.
func (c *Cluster) forward(ctx context.Context, pod *corev1.Pod, stop <-chan struct{}) (tunnel, error) {
	target := c.Client.CoreV1().RESTClient().Post().Timeout(0).Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	overWebSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(target, c.REST)
	if err != nil {
		return "", err
	}
	transport, upgrader, err := spdy.RoundTripperFor(c.REST)
	if err != nil {
		return "", err
	}
	// WebSockets pass more proxies, but are a GET, which a role with only "create" does not allow.
	overSPDY := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, target)
	dialer := portforward.NewFallbackDialerForStreaming(overWebSocket, overSPDY, httpstream.IsUpgradeFailure)

	ready, ended := make(chan struct{}), make(chan error, 1)
	forwarder, err := portforward.NewOnAddressesForStreaming(dialer, []string{loopback}, []string{":" + mongoPort}, stop, ready, io.Discard, io.Discard)
	if err != nil {
		return "", err
	}
	go func() { ended <- forwarder.ForwardPorts() }()
	select {
	case <-ready:
	case err := <-ended:
		return "", cmp.Or(err, errors.New("the tunnel closed"))
	case <-time.After(c.DatabaseTimeout):
		return "", fmt.Errorf("no answer within --db-timeout=%s", c.DatabaseTimeout)
	case <-ctx.Done():
		return "", ctx.Err()
	}
	ports, err := forwarder.GetPorts()
	if err != nil {
		return "", err
	}
	return tunnel(fmt.Sprintf("%s:%d", loopback, ports[0].Local)), nil
}

// tunnel is the local end of a port-forward.
type tunnel string

// DialContext implements options.ContextDialer. Every address leads into the tunnel.
func (t tunnel) DialContext(ctx context.Context, network, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, string(t))
}
