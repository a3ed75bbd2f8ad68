package webhook

// This file gives each API server a certificate that it can verify, also while the root is being rotated.
//
// An API server reads its webhook kubeconfig only when it starts, or when its authorization configuration changes. A
// file that `muster kube setup` has written therefore says nothing about the running process. What counts is the TLS
// server name that the process sends ([kube.WebhookServerName]), and the certificate that it then accepts.

import (
	"crypto/tls"
	"net/http"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/kube"
	"github.com/muster-k8s/muster/internal/server/identity"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// newTLSConfig returns settings that present the certificate under the root that [Webhook.rootFor] chooses.
func (w *Webhook) newTLSConfig() *tls.Config {
	config := w.certificates.TLSConfig()
	certificateByPin := config.GetCertificate
	config.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		translated := *hello
		if _, hasPin := transport.PinInServerName(hello.ServerName); !hasPin {
			pin, _ := w.rootFor(kube.RootsInServerName(hello.ServerName))
			translated.ServerName = transport.ServerName(pin)
		}
		return certificateByPin(&translated)
	}
	return config
}

// rootFor chooses the root for an API server whose server name has these IDs, and reports whether it is one of them.
//
// It chooses the newest of those roots, even if that root is only staged, so that the handshake proves that the API
// server trusts the new root. An API server that names no root was set up before the rotation, and gets the oldest.
func (w *Webhook) rootFor(named []string) (pin api.Pin, isNamed bool) {
	roots := w.config.Roots.All()
	for _, id := range slices.Backward(named) {
		for _, root := range roots {
			if root.ID() == id && w.certificates.Under(root.Pin()) != nil {
				return root.Pin(), true
			}
		}
	}

	oldest := slices.MinFunc(roots, func(a, b identity.Root) int { return len(a.Lineage) - len(b.Lineage) })
	return oldest.Pin(), false
}

// observeRoots returns the IDs of the roots that the caller of a request trusts. A named root that is still served
// counts only if the caller has accepted a certificate under that root, or under a newer root.
//
// If a certificate under a newer root has become available since the handshake, observeRoots asks the caller to open a
// new connection for its next request.
func (w *Webhook) observeRoots(response http.ResponseWriter, request *http.Request) []string {
	accepted := kube.RootID(identity.PinOf(request.Context()))
	named := kube.RootsInServerName(request.TLS.ServerName)
	position := slices.Index(named, accepted)
	if position < 0 {
		return []string{accepted}
	}

	newer := named[position+1:]
	if _, isAvailable := w.rootFor(newer); isAvailable {
		response.Header().Set("Connection", "close")
	}
	served := servedIDs(w.config.Roots.Pins())
	isUnproved := func(id string) bool { return slices.Contains(newer, id) && slices.Contains(served, id) }
	return slices.DeleteFunc(slices.Clone(named), isUnproved)
}

func servedIDs(pins api.Pins) []string {
	var ids []string
	for _, pin := range pins.Served {
		ids = append(ids, kube.RootID(pin))
	}
	return ids
}
