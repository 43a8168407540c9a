// Command sickbay is the command line and the web console of sickbay.
package main

import (
	"os"

	"github.com/sickbay/sickbay/pkg/gpu/probe"
	"github.com/sickbay/sickbay/services/sickbay/internal/cli"
)

func main() {
	probe.ServeIfChild()
	os.Exit(cli.Main(os.Args))
}
