package cli

import (
	"context"
	"net/http"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// listBinaries returns the binaries that new machines can download from the server. The server's own is the first.
func (a *admin) listBinaries(ctx context.Context) ([]api.Binary, error) {
	credentials := a.credentials.current
	key, err := pki.ParseKey(credentials.Key)
	if err != nil {
		return nil, err
	}
	server, err := transport.NewClientWithPins(credentials.Addresses, credentials.Pins(), key)
	if err != nil {
		return nil, err
	}
	defer server.Close()
	server.Learn(credentials.Others)

	type binaryList = api.List[api.Binary]
	list, err := transport.Call[binaryList](ctx, server, http.MethodGet, api.PathBinaries, transport.Nothing{})
	if api.CodeOf(err) == api.CodeNotFound || err == nil && len(list.Items) == 0 {
		return nil, api.Errorf(api.CodeNotFound, "the server is too old to offer its binary to new machines").
			WithHint("upgrade the server; or put the binary where machines can download it, and pass --url")
	}
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// chooseBinaries returns the offered binary with the given checksum. Without a checksum, it returns one binary for each
// architecture, all of the server's own version.
func chooseBinaries(offered []api.Binary, checksum string) ([]api.Binary, error) {
	var chosen []api.Binary
	for _, binary := range offered {
		wanted := binary.SHA256 == checksum || checksum == "" && binary.Version == offered[0].Version
		sameArch := func(other api.Binary) bool { return other.Arch == binary.Arch }
		if wanted && !slices.ContainsFunc(chosen, sameArch) {
			chosen = append(chosen, binary)
		}
	}

	if len(chosen) == 0 {
		return nil, usageError("the server has no binary with the checksum in --sha256").
			WithHint("put that binary in the server's --binary-dir, give its --url, or leave out --sha256")
	}
	return chosen, nil
}
