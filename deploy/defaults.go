// Package deploy builds each service's default config into its program. The
// kustomize bases make their ConfigMaps from the same files, so the two cannot drift.
package deploy

import _ "embed" // for the files below

// The default config of each service, as TOML.
var (
	//go:embed health-monitor/config.toml
	HealthMonitor []byte
	//go:embed fault-quarantine/config.toml
	FaultQuarantine []byte
	//go:embed node-drainer/config.toml
	NodeDrainer []byte
	//go:embed maintenance-lock/config.toml
	MaintenanceLock []byte
)

// MongoDBRoles is the TOML file of MongoDB's users and what each may do.
//
//go:embed mongodb/roles.toml
var MongoDBRoles []byte
