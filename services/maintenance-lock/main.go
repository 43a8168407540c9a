// Command maintenance-lock takes nodes through maintenances and repairs, under their locks.
package main

import (
	"github.com/sickbay/sickbay/deploy"
	"github.com/sickbay/sickbay/pkg/api/hold"
	"github.com/sickbay/sickbay/pkg/config"
	"github.com/sickbay/sickbay/pkg/controller"
	"github.com/sickbay/sickbay/pkg/policy/maintenance"
	"github.com/sickbay/sickbay/services/maintenance-lock/internal/reconcile"
)

func main() {
	controller.Service[maintenance.Config]{
		Name:  hold.Maintenance,
		Parse: config.Over[maintenance.Config](deploy.MaintenanceLock),
		Elect: true,
		Run:   reconcile.Run,
	}.Main()
}
