// Package pki creates and checks keys, certificate signing requests (CSRs) and certificates. It stores nothing and
// makes no admission decisions: an [api.Profile] says exactly what a certificate contains.
//
// A certificate is issued in these steps:
//
//  1. The agent calls [NewKey], and builds a request for the profile with [NewCSR].
//  2. The server calls [ParseCSR] and [CheckCSR], which refuse a request that differs from the profile.
//  3. The server signs with [Keypair.Sign]. If the cluster signs instead, the server checks the result with
//     [CheckIssued].
//
// The rest of the package reads and writes PEM.
package pki
