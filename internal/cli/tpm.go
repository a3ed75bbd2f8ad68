package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
)

// tpmIdentity is what `muster tpm identify` reports.
type tpmIdentity struct {
	// Hash is that of the first of EKs.
	Hash api.KeyID `json:"hash"`
	EKs  []tpm.EK  `json:"eks"`
}

func newTPM() *cobra.Command {
	cmd := &cobra.Command{Use: "identify", Short: "Print the hash of the endorsement key, for a grant's ekHashes", Args: cobra.NoArgs}
	p := newPrinter(cmd)
	device := cmd.Flags().String("tpm", string(tpm.Default), "the TPM's device or socket `file`")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		eks, err := tpm.Device(*device).Identify(cmd.Context())
		if err != nil {
			return err
		}
		return show(p, tpmIdentity{eks[0].Hash, eks}, func(p *page) { p.line("%s", eks[0].Hash) })
	}
	return group("tpm", "Work with this machine's TPM", cmd)
}
