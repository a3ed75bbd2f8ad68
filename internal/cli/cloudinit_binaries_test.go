package cli

import (
	"fmt"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestUserDataHasOneBinaryOfTheServersVersionForEachArchitecture(t *testing.T) {
	offered := []api.Binary{
		{SHA256: "own", Arch: "amd64", Version: "v2"},
		{SHA256: "earlier", Arch: "arm64", Version: "v1"},
		{SHA256: "rebuilt", Arch: "amd64", Version: "v2"},
		{SHA256: "other", Arch: "arm64", Version: "v2"},
	}

	must.Equal(t, "default", fmt.Sprint(must.Get(chooseBinaries(offered, ""))), "[{own amd64 v2} {other arm64 v2}]")
	must.Equal(t, "by checksum", fmt.Sprint(must.Get(chooseBinaries(offered, "earlier"))), "[{earlier arm64 v1}]")
}
