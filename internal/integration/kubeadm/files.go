package kubeadm

// This file plans the content of muster's own files, which the API server reads.

import (
	"bytes"
	"context"
	"crypto"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/lib/manifest"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// filesDir returns the directory for muster's files. Unless the user names one, it is the directory of an earlier
// `muster kube setup` that the manifest already uses, or else the default.
func filesDir(options Options, pod *staticPod) kube.Setup {
	if options.Dir != "" {
		return kube.Setup(options.Dir)
	}

	inUse := kube.Setup(filepath.Dir(lastValue(pod.flags, authorizationConfigFlag)))
	isUnderRoot := isWithin(string(inUse), filepath.Join("/", options.Root))
	if isUnderRoot && inUse.Key() != nil {
		return inUse
	}
	return kube.Setup(options.path(DefaultDir))
}

// isWithin reports whether path is dir, or lies under dir.
func isWithin(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// planAuthorization sets the content of the authorization configuration, and reports whether it fails closed. If
// failClosed is nil, the existing file decides.
func planAuthorization(edit *fileEdit, files kube.Setup, failClosed *bool) (bool, error) {
	wasClosed := sameYAML(edit.found, files.Authorization(true))
	if edit.found.Exists && !wasClosed && !sameYAML(edit.found, files.Authorization(false)) {
		return false, notOurs(edit.Path)
	}

	closed := wasClosed
	if failClosed != nil {
		closed = *failClosed
	}
	if !sameYAML(edit.Original, files.Authorization(closed)) {
		edit.Wanted = privateFile(files.Authorization(closed))
	}
	return closed, nil
}

// egressFields has the fields of an EgressSelectorConfiguration that name a socket.
type egressFields struct {
	EgressSelections []struct {
		Connection struct {
			Transport struct {
				UDS struct {
					Name string `json:"udsName"`
				} `json:"uds"`
			} `json:"transport"`
		} `json:"connection"`
	} `json:"egressSelections"`
}

// planEgress sets the content of the egress configuration. An existing file may differ only in its socket.
func planEgress(edit *fileEdit, socket string) error {
	if edit.found.Exists {
		var fields egressFields
		content := manifest.AsYAML(string(edit.found.Content))
		if err := yaml.Unmarshal([]byte(content), &fields); err != nil || len(fields.EgressSelections) == 0 {
			return notOurs(edit.Path)
		}
		oldSocket := fields.EgressSelections[0].Connection.Transport.UDS.Name
		if !sameYAML(edit.found, kube.Egress(oldSocket)) {
			return notOurs(edit.Path)
		}
	}

	if !sameYAML(edit.Original, kube.Egress(socket)) {
		edit.Wanted = privateFile(kube.Egress(socket))
	}
	return nil
}

func notOurs(path string) error {
	return needsManualSetup("%s has settings that muster did not write, and they would be lost", path)
}

// sameYAML reports whether a file has the same data as wanted, whatever its comments, layout and line ends.
func sameYAML(file snapshot, wanted []byte) bool {
	text, err := file.text("")
	if err != nil {
		return false
	}
	fileJSON, fileErr := yaml.YAMLToJSON([]byte(manifest.AsYAML(text)))
	wantedJSON, wantedErr := yaml.YAMLToJSON(wanted)
	return fileErr == nil && wantedErr == nil && bytes.Equal(fileJSON, wantedJSON)
}

// webhookAddress returns where the API server reaches the webhook. The saved address wins over the server's own, since
// an earlier --address may have set it. A saved loopback address does not, so that it follows a change of the port.
func webhookAddress(given, saved, ofServer string) string {
	if given != "" {
		return given
	}

	parsed, err := netip.ParseAddrPort(saved)
	if saved == "" || (err == nil && parsed.Addr().IsLoopback()) {
		return ofServer
	}
	return saved
}

// checkReachable fails unless this machine, whose network the API server shares, can reach the webhook and the egress
// socket. Otherwise the restarted API server could refuse all nodes, or lose its connections to them.
func checkReachable(ctx context.Context, webhook, socket string) error {
	dialer := net.Dialer{Timeout: callTimeout}
	connection, err := dialer.DialContext(ctx, "tcp", webhook)
	if err != nil {
		return api.Errorf(api.CodeUnavailable, "this machine cannot reach muster's webhook: %v", err).
			WithHint("nothing was changed. If the muster server is on another machine, give it a --webhook-listen " +
				"address that this machine can reach, and pass that address with --address")
	}
	defer connection.Close()

	if socket == "" {
		return nil
	}
	if _, err := os.Stat(socket); err != nil {
		return api.Errorf(api.CodeInvalid, "the muster server's egress socket is not on this machine: %v", err).
			WithHint("nothing was changed. An API server can only use a socket on its own machine, " +
				"so run a muster server here; see docs/how-to/run-three-servers.md")
	}
	return nil
}

// webhookKey is the key with which the API server authenticates to the webhook.
type webhookKey struct {
	signer crypto.Signer
	id     api.KeyID
	// replaces is the name of the old key, if the muster server still accepts it.
	replaces string
	// trustedRoots has the IDs of the roots that the muster server has last seen the key's API server trust.
	trustedRoots []string
}

// chooseKey returns the saved key. It makes a new key if the user asks for one, or if the muster server does not know
// the saved key, which may have been deleted. It registers nothing.
func chooseKey(ctx context.Context, muster *client.Client, saved crypto.Signer, replace bool) (webhookKey, error) {
	var key webhookKey
	if saved != nil {
		id, err := pki.KeyID(saved.Public())
		if err != nil {
			return webhookKey{}, err
		}

		known, err := muster.WebhookKey(ctx, string(id))
		switch {
		case err == nil && !replace:
			return webhookKey{signer: saved, id: id, trustedRoots: known.Roots}, nil
		case err == nil:
			key.replaces = id.Short()
		case api.CodeOf(err) != api.CodeNotFound:
			return webhookKey{}, fmt.Errorf("cannot look up webhook key %s: %w", id.Short(), err)
		}
	}

	signer, err := pki.NewKey()
	if err != nil {
		return webhookKey{}, err
	}
	key.signer = signer
	key.id, err = pki.KeyID(signer.Public())
	return key, err
}

// isIn reports whether a webhook kubeconfig holds this key.
func (k webhookKey) isIn(file snapshot) bool {
	saved := kube.KeyIn(file.Content)
	return saved != nil && pki.SameKey(saved.Public(), k.signer.Public())
}
