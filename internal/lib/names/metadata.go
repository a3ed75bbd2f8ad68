package names

import (
	"net/netip"
	"slices"
)

// metadataAddresses lists the addresses of cloud metadata services that are not link-local.
var metadataAddresses = []string{
	"fd00:ec2::254",   // AWS
	"fd20:ce::254",    // Google Cloud
	"168.63.129.16",   // Azure
	"100.100.100.200", // Alibaba Cloud
}

// IsMetadataService reports whether a cloud has its metadata service at an address. It does not cover link-local
// addresses such as 169.254.169.254, because callers refuse all of those.
func IsMetadataService(ip netip.Addr) bool {
	return slices.Contains(metadataAddresses, CanonicalIP(ip).String())
}
