// Package kinds is the table of all kinds of evidence.
package kinds

import (
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/aws"
	"github.com/muster-k8s/muster/internal/evidence/devicecert"
	"github.com/muster-k8s/muster/internal/evidence/kubelet"
	"github.com/muster-k8s/muster/internal/evidence/oidc"
	"github.com/muster-k8s/muster/internal/evidence/token"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
)

var table = map[api.EvidenceKind]struct {
	verifier evidence.NewVerifier
	prover   func(evidence.Sources) evidence.Prover
	// flags are what an agent needs besides the ticket.
	flags string
	// advice is for a machine that is told only that its evidence is not genuine.
	advice string
}{
	api.EvidenceToken:   {token.NewVerifier, token.NewProver, "", ""},
	api.EvidenceOIDC:    {oidc.NewVerifier, oidc.NewProver, "--jwt-file FILE", ""},
	api.EvidenceKubelet: {kubelet.NewVerifier, kubelet.NewProver, "--kubelet-kubeconfig /etc/kubernetes/kubelet.conf", ""},
	api.EvidenceTPM:     {tpm.NewVerifier, tpm.NewProver, "--tpm " + string(tpm.Default), "check that the grant has the hash from `muster tpm identify`, or the CA that signed this TPM's certificate"},
	api.EvidenceAWS:     {aws.NewVerifier, aws.NewProver, "", ""},
	api.EvidenceX509:    {devicecert.NewVerifier, devicecert.NewProver, "--x509-cert FILE --x509-key FILE", "check that --x509-cert has the intermediates, and the grant their root"},
}

// NewVerifier is the [evidence.NewVerifier] for every kind.
func NewVerifier(spec api.EvidenceSpec, env evidence.Env) (evidence.Verifier, error) {
	kind, ok := table[spec.Kind()]
	if !ok {
		return nil, fmt.Errorf("this version of muster has no evidence of kind %q", spec.Kind())
	}
	return kind.verifier(spec, env)
}

// Provers returns the prover of each kind. One that lacks its source says so
// when it is asked.
func Provers(sources evidence.Sources) map[api.EvidenceKind]evidence.Prover {
	provers := make(map[api.EvidenceKind]evidence.Prover, len(table))
	for name, kind := range table {
		provers[name] = kind.prover(sources)
	}
	return provers
}

// AgentFlags returns the flags that an agent needs for a kind, as an example.
func AgentFlags(kind api.EvidenceKind) string { return table[kind].flags }

// Advice names the usual honest cause of a proof that is not genuine, or is "".
func Advice(kind api.EvidenceKind) string { return table[kind].advice }
