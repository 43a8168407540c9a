package probe

import (
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// readAliases finds the IDs that device plugins and the DRA driver give a GPU and its MIG devices.
func (r *reader) readAliases(index int) {
	if r.has("nvmlDeviceGetMinorNumber") {
		if minor, result := r.handle.GetMinorNumber(); result == nvml.SUCCESS {
			r.reading.Aliases = append(r.reading.Aliases, fmt.Sprint("nvidia", minor)) // GKE's plugin
			// The DRA driver numbers GPUs by index or, in later releases, by minor number.
			if minor == index {
				r.reading.Aliases = append(r.reading.Aliases, fmt.Sprint("gpu-", minor))
			}
		}
	}
	if r.reading.MIG == nil || !*r.reading.MIG || !r.has("nvmlDeviceGetMigDeviceHandleByIndex") {
		return
	}
	most, _ := r.handle.GetMaxMigDeviceCount() // 0 if it fails
	for i := range most {
		if part, result := r.handle.GetMigDeviceHandleByIndex(i); result == nvml.SUCCESS {
			if uuid, result := part.GetUUID(); result == nvml.SUCCESS {
				r.reading.Aliases = append(r.reading.Aliases, uuid)
			}
		}
	}
}
