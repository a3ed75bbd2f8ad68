package kube

import (
	"encoding/hex"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/api"
)

// WebhookDomain is in the webhook's certificate, both by itself and with a wildcard for one more label. An API server
// can therefore verify the webhook at any address.
const WebhookDomain = "webhook.muster.invalid"

// WebhookServerName returns the TLS server name for a [WebhookKubeconfig] that has the bundle of the keyset root.
//
// The name starts with the IDs of the roots in the bundle, oldest first. An API server sends the name that it has
// loaded together with its CAs, so the name tells the webhook which certificate the running process can verify.
//
// For a bundle that has only the first root, the name is [WebhookDomain], as in the files of earlier releases. first is
// [api.Pins.First], which is zero for a server of an earlier release.
func WebhookServerName(root *api.Keyset, first api.Pin) string {
	hasOnlyFirst := len(root.Keypairs) == 1 && root.Keypairs[0].ID == RootID(first)
	if hasOnlyFirst || first == (api.Pin{}) {
		return WebhookDomain
	}

	var ids []string
	for _, state := range []api.KeypairState{api.KeypairPrevious, api.KeypairSigning, api.KeypairStaged} {
		for _, keypair := range root.Keypairs {
			if keypair.State == state {
				ids = append(ids, keypair.ID)
			}
		}
	}
	return strings.Join(ids, "-") + "." + WebhookDomain
}

// RootID returns the ID of the keypair with the pin.
func RootID(pin api.Pin) string { return api.KeyID(hex.EncodeToString(pin[:])).Short() }

// RootsInServerName returns the IDs in a result of [WebhookServerName]. It returns none for any other name.
func RootsInServerName(name string) []string {
	label, isBelowDomain := strings.CutSuffix(name, "."+WebhookDomain)
	ids := strings.Split(label, "-")
	if !isBelowDomain || len(ids) > api.MaxServedPins || slices.ContainsFunc(ids, isNoKeypairID) {
		return nil
	}
	return ids
}

func isNoKeypairID(id string) bool {
	const digits = 16
	return len(id) != digits || strings.Trim(id, "0123456789abcdef") != ""
}
