package proxy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/saproxy/saproxy/proxy/sa"
)

// Storage is the I/O units that a port can reach.
type Storage struct {
	Units []sa.IOUnit `json:"units"`
	Swept time.Time   `json:"swept"` // when all were last looked for
	// Stale means that a rescan is overdue or a known change is unread, as when the SA is silent.
	Stale bool `json:"stale"`
}

// Storage returns the fabric's I/O units from a replica, which the first call builds. Later
// calls wait briefly for changes to be read, and succeed even while the SA is silent.
func (e *Engine) Storage(ctx context.Context) (Storage, error) {
	maxAge, err := e.awaitStorage(ctx)
	if err != nil {
		return Storage{}, err
	}
	return e.storageWithin(ctx, maxAge)
}

func (e *Engine) storageWithin(ctx context.Context, maxAge time.Duration) (Storage, error) {
	held, err := e.storage.Units(ctx, maxAge)
	if err != nil {
		return Storage{}, fmt.Errorf("port %s: %w", e.name, err)
	}
	return Storage{held.Units, held.Scanned, held.Stale}, nil
}

// preloadStorage reads the storage now, or if needed, once the replica is past its age.
func (e *Engine) preloadStorage(ctx context.Context, ifNeeded bool) (Preloaded, error) {
	maxAge, err := e.awaitStorage(ctx)
	if err != nil {
		return Preloaded{}, err
	}
	if !ifNeeded {
		maxAge = 0
	}
	held, err := e.storageWithin(ctx, maxAge)
	if held.Stale {
		err = errors.New("the rescan has not ended, and the former one serves: see whether the SA answers")
	}
	return Preloaded{Table: "storage", Records: len(held.Units)}, err
}

// StorageStatus is the size and state of the replica of the fabric's storage.
type StorageStatus struct {
	InUse    bool    `json:"in_use"` // it is kept up
	Units    int     `json:"units"`
	Problems int     `json:"problems"` // units that could not be read to the end
	Bytes    int     `json:"bytes"`
	Age      float64 `json:"age"` // of the last rescan, in seconds
}

func (e *Engine) storageStatus() *StorageStatus {
	s := e.storage.Status()
	if s.Scanned.IsZero() {
		return nil
	}
	return &StorageStatus{s.InUse, s.Units, s.Problems, s.Bytes, time.Since(s.Scanned).Seconds()}
}
