// Command mongodb-setup gives MongoDB sickbay's users, and Kubernetes their Secrets. It runs in
// the pods of the bundled replica set, or once from a workstation for a MongoDB of your own.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/client-go/kubernetes"

	"github.com/sickbay/sickbay/pkg/kube"
	"github.com/sickbay/sickbay/pkg/service"
	"github.com/sickbay/sickbay/services/mongodb-setup/internal/setup"
)

func main() {
	var kubeconfig, namespace string
	logging := zap.NewProductionConfig()
	logging.EncoderConfig.EncodeTime = zapcore.ISO8601TimeEncoder
	s := &setup.Setup{Log: zap.Must(logging.Build(zap.WithCaller(false)))}
	root := &cobra.Command{
		Use:           "mongodb-setup",
		Short:         "Create sickbay's MongoDB users and their Secrets",
		Version:       service.Version(),
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(*cobra.Command, []string) error {
			cluster, err := kube.Config(kubeconfig, "", "sickbay-mongodb-setup/"+service.Version())
			if err != nil {
				return err
			}
			client, err := kubernetes.NewForConfig(cluster)
			if err != nil {
				return fmt.Errorf("making the Kubernetes client: %w", err)
			}
			s.Secrets = client.CoreV1().Secrets(namespace)
			return nil
		},
	}
	root.CompletionOptions.DisableDefaultCmd = true
	root.PersistentFlags().StringVar(&kubeconfig, "kubeconfig", "", "kubeconfig file (default: $KUBECONFIG, ~/.kube/config, or the pod's account)")
	root.PersistentFlags().StringVar(&namespace, "namespace", service.DefaultNamespace, "where the Secrets are")
	root.AddCommand(usersCommand(s), keyCommand(s), memberCommand(s))

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "mongodb-setup:", err)
		os.Exit(1)
	}
}

func usersCommand(s *setup.Setup) *cobra.Command {
	return &cobra.Command{
		Use:   "users URI",
		Short: "Create or update the users in a MongoDB of your own",
		Long: "Create or update the users, as the administrator in $MONGODB_URI, and the Secrets that are missing.\n" +
			"URI is how the services reach MongoDB. It names the database, and no user.",
		Args: cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return s.CreateUsers(command.Context(), os.Getenv("MONGODB_URI"), args[0])
		},
	}
}

func keyCommand(s *setup.Setup) *cobra.Command {
	command := &cobra.Command{Use: "key", Short: "Write the bundled replica set's key to a file", Args: cobra.NoArgs}
	keyFile := command.Flags().String("key-file", "", "the file to write")
	command.MarkFlagsOneRequired("key-file")
	command.RunE = func(*cobra.Command, []string) error { return s.WriteKey(command.Context(), *keyFile) }
	return command
}

func memberCommand(s *setup.Setup) *cobra.Command {
	member := &setup.Member{Setup: s}
	command := &cobra.Command{Use: "member", Short: "Look after one member of the bundled replica set", Args: cobra.NoArgs}
	flags := command.Flags()
	flags.StringVar(&member.KeyFile, "key-file", "", "the replica set's key")
	flags.StringVar(&member.Listen, "listen", ":8080", "address for /readyz")
	flags.StringVar(&member.Local, "local", "127.0.0.1:27017", "this member's address from inside its pod")
	flags.StringVar(&member.Self, "self", "", "this member's address among --members")
	flags.StringSliceVar(&member.Members, "members", nil, "every member's address")
	command.RunE = func(*cobra.Command, []string) error { return member.Run(command.Context()) }
	return command
}
