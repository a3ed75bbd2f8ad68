package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
)

const tpmEKCertUsage = "read the certificate of the TPM's endorsement key, or its intermediate CAs, from this PEM or " +
	"DER `file`"

// tpmIdentity is the result of `muster tpm identify`.
type tpmIdentity struct {
	// Hash is the hash of the first endorsement key in EKs.
	Hash api.KeyID `json:"hash"`
	EKs  []tpm.EK  `json:"eks"`
}

func newTPM() *cobra.Command {
	return group("tpm", "Identify this machine's TPM, and show what it measured", newTPMIdentify(), newTPMMeasure())
}

func newTPMIdentify() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "identify",
		Short: "Print the hash of the TPM's endorsement key",
		Long:  `Guide: docs/how-to/join-bare-metal-by-tpm.md`,
		Example: `# Print the hash to add to the list ekHashes of a tpm grant.
muster tpm identify`,
		Args: cobra.NoArgs,
	}
	p := newPrinter(cmd)
	device := cmd.Flags().String("tpm", string(tpm.Default), "the TPM's device or socket `file`")
	certFile := cmd.Flags().String("tpm-ek-cert", "", tpmEKCertUsage)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		keys, err := tpm.Device(*device).IdentifyWith(cmd.Context(), *certFile)
		if err != nil {
			return err
		}

		identity := tpmIdentity{Hash: keys[0].Hash, EKs: keys}
		return show(p, identity, func(p *page) { p.line("%s", identity.Hash) })
	}
	return cmd
}
