package kmsg

import "golang.org/x/sys/unix"

// waiter returns a function that waits for more of the log. The device can be polled. A
// regular file always polls as readable, so it is watched with inotify instead.
func waiter(log int, path string) (wait, stop func(), err error) {
	var status unix.Stat_t
	if err := unix.Fstat(log, &status); err != nil {
		return nil, nil, err
	}
	if status.Mode&unix.S_IFMT == unix.S_IFCHR {
		return func() { awaitInput(log) }, func() {}, nil
	}

	changes, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, nil, err
	}
	stop = func() { _ = unix.Close(changes) }
	if _, err := unix.InotifyAddWatch(changes, path, unix.IN_MODIFY); err != nil {
		stop()
		return nil, nil, err
	}
	notices := make([]byte, 4096)
	return func() {
		awaitInput(changes)
		_, _ = unix.Read(changes, notices) // only to empty it
	}, stop, nil
}
