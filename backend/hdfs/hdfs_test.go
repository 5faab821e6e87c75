package hdfs_test

import (
	"testing"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/testcluster"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) backend.Store { return testcluster.NewHDFSDir(t).Open(t) })
}
