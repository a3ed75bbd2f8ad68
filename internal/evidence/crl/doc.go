// Package crl decides whether a CA has revoked a device certificate. It uses neither the store nor the network.
//
// A [List] is one parsed certificate revocation list. A [Chain] has what must be remembered about a device certificate
// in order to look it up in a list that arrives later. [Settings] has the lists and the URLs that a grant names, and a
// [Set] adds the lists that were fetched from those URLs. [Merge] decides which fetched lists are kept.
//
// The server may never have seen the CA that signed a list, because often only the devices have the certificate of
// their intermediate CA. A list is therefore not trusted as such. It is checked against each chain, and counts for a
// certificate only if it has the name of the certificate's issuer and was signed with that issuer's key.
package crl
