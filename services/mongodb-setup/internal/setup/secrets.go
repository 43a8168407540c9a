// Package setup makes credentials in the cluster, so that none is in a manifest. A Secret is
// made once and is the truth from then on: MongoDB is brought into line with it.
package setup

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

const secretPrefix = "sickbay-mongodb-"

// Setup is where the Secrets are kept, and where progress is logged.
type Setup struct {
	Secrets corev1client.SecretInterface
	Log     *zap.Logger
}

// WriteKey writes the key that the members share to a file that only its owner can read.
func (s *Setup) WriteKey(ctx context.Context, path string) error {
	key, err := s.secret(ctx, "key", "key", rand.Text()+rand.Text())
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(key), 0o600)
}

// secret returns one value of a Secret, which it creates with initial if there is none. When
// several members race, all get the winner's.
func (s *Setup) secret(ctx context.Context, name, key, initial string) (string, error) {
	name = secretPrefix + name
	secret, err := s.Secrets.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret, err = s.Secrets.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app.kubernetes.io/part-of": "sickbay"}},
			StringData: map[string]string{key: initial},
		}, metav1.CreateOptions{})
	}
	if apierrors.IsAlreadyExists(err) {
		secret, err = s.Secrets.Get(ctx, name, metav1.GetOptions{})
	}
	if err != nil {
		return "", fmt.Errorf("providing Secret %s: %w", name, err)
	}
	if len(secret.Data[key]) == 0 {
		return "", fmt.Errorf("the Secret %s has no %s: delete it to have it made anew", name, key)
	}
	return string(secret.Data[key]), nil
}
