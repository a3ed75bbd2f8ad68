package describe

import (
	"fmt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/punch"
)

// Link returns a link's path and round-trip time, or "none" for nil.
func Link(link *api.Link) string {
	switch {
	case link == nil:
		return "none"
	case link.Relayed && link.RelayReason != "":
		return fmt.Sprintf("relayed, %.1f ms (%s)", link.RoundTripMs, link.RelayReason)
	case link.Relayed:
		return fmt.Sprintf("relayed, %.1f ms", link.RoundTripMs)
	case link.Punched:
		return fmt.Sprintf("direct, %.1f ms (punched)", link.RoundTripMs)
	default:
		return fmt.Sprintf("direct, %.1f ms", link.RoundTripMs)
	}
}

// WhyRelayed returns why a link is relayed, or "" for any other link.
func WhyRelayed(link *api.Link) string {
	if link == nil || link.RelayReason == "" {
		return ""
	}
	return punch.Explain(link.RelayReason).Cause
}
