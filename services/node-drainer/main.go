// Command node-drainer empties the nodes for which fault-quarantine or maintenance-lock has
// asked for a drain. Any number of replicas share the work.
package main

import (
	"github.com/sickbay/sickbay/deploy"
	"github.com/sickbay/sickbay/pkg/config"
	"github.com/sickbay/sickbay/pkg/controller"
	"github.com/sickbay/sickbay/pkg/policy/drain"
	"github.com/sickbay/sickbay/services/node-drainer/internal/drainer"
)

func main() {
	controller.Service[drain.Config]{Name: "node-drainer", Parse: config.Over[drain.Config](deploy.NodeDrainer), Run: drainer.Run}.Main()
}
