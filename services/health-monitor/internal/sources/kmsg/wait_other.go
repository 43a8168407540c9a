//go:build !linux

package kmsg

import "errors"

func waiter(int, string) (wait, stop func(), err error) {
	return nil, nil, errors.ErrUnsupported
}
