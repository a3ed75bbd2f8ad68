package agent

import (
	"errors"
	"fmt"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// The functions in this file check the server's responses. The agent usually runs as root, and turns those responses
// into paths and files. So it repeats the checks that the server should have made.

// checkNames checks the names that end up in paths and in files.
func checkNames(member api.Identity, plan api.Plan, trusts []api.Trust) error {
	errs := []error{names.CheckDNS(member.Name)}
	for _, profile := range plan.Profiles {
		errs = append(errs, names.CheckLabel(profile.Name), names.CheckLabel(profile.Keyset))
	}
	for _, trust := range trusts {
		errs = append(errs, names.CheckLabel(trust.Keyset))
	}

	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("the server's answer is refused: %w", err)
	}
	return nil
}

// checkTrust checks that each CA bundle can be parsed.
func checkTrust(trusts []api.Trust) error {
	for _, trust := range trusts {
		if _, err := pki.ParseCerts(trust.Bundle); err != nil {
			return fmt.Errorf("the server's bundle for keyset %s is refused: %w", trust.Keyset, err)
		}
	}
	return nil
}

// checkSecrets checks the number of secrets, their sizes, and their keys, which become file names.
func checkSecrets(secrets api.Secrets) error {
	// A member gets the secrets of its grant as well as its own.
	if len(secrets) > 2*api.MaxSecrets {
		return fmt.Errorf("the server's answer is refused: it has %d secrets", len(secrets))
	}

	for key, value := range secrets {
		if names.CheckSecretKey(key) != nil || len(value) > api.MaxSecretBytes {
			return fmt.Errorf("the server's answer is refused: secret %.70q has no valid key, or is over %s",
				key, display.Size(api.MaxSecretBytes))
		}
	}
	return nil
}

// checkIssued finds the certificate that answers an order, and checks it against the order's profile and key. The
// credential is the PEM of the certificate chain, followed by the PEM of the key.
func checkIssued(order state.Order, certificates []api.Issued) (held state.Held, credential string, err error) {
	i := slices.IndexFunc(certificates, func(c api.Issued) bool { return c.Profile == order.Profile.Name })
	if i < 0 {
		return state.Held{}, "", errors.New("it is missing from the answer")
	}
	issued := certificates[i]

	chain, chainErr := pki.ParseCerts(issued.Chain)
	key, keyErr := pki.ParseKey(order.Key)
	if err := errors.Join(chainErr, keyErr); err != nil {
		return state.Held{}, "", err
	}
	if err := pki.CheckIssued(order.Profile, key.Public(), chain[0]); err != nil {
		return state.Held{}, "", err
	}

	credential = pki.EncodeCerts(chain...) + order.Key
	held = state.Held{Profile: order.Profile, Certificate: issued.Certificate, Digest: output.Digest(credential)}
	return held, credential, nil
}

// validServers drops the entries that have an invalid ID or address, and those beyond [api.MaxServers].
func validServers(servers []api.Server) []api.Server {
	servers = slices.DeleteFunc(servers, func(server api.Server) bool {
		return names.CheckLabel(server.ID) != nil || slices.ContainsFunc(server.Addresses, isInvalidAddress)
	})
	return servers[:min(len(servers), api.MaxServers)]
}

// maxRelays is as many addresses as a ticket holds, which also limits a server's --relay flags.
const maxRelays = 16

// validRelays drops the invalid addresses, and those beyond maxRelays.
func validRelays(relays []string) []string {
	relays = slices.DeleteFunc(relays, isInvalidAddress)
	return relays[:min(len(relays), maxRelays)]
}

func isInvalidAddress(address string) bool { return names.CheckAddress(address) != nil }
