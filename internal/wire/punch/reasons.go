package punch

import (
	"errors"
	"maps"
	"slices"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/findings"
)

// Error says why an attempt has failed.
type Error struct {
	Reason api.RelayReason
	// Err is the cause, if there is more to say than the reason.
	Err error
}

// Error implements error.
func (e *Error) Error() string {
	if e.Err == nil {
		return Explain(e.Reason).Cause
	}
	return Explain(e.Reason).Cause + ": " + e.Err.Error()
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// ReasonOf returns the reason of an [*Error], or "" for any other error.
func ReasonOf(err error) api.RelayReason {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Reason
	}
	return ""
}

// Explanation describes a reason to an operator.
type Explanation struct {
	// Cause completes the sentence "the link is relayed, because".
	Cause string
	// Fix says how to get a direct link. It is empty if the operator has chosen the relay, or need only wait.
	Fix string
}

// Record adds a result for `muster doctor`. A relayed link works, so it is a warning at most, and only if it has a fix.
func (e Explanation) Record(found *findings.List, name, detail string) {
	if e.Fix == "" {
		found.Pass(name, "%s", detail)
	} else {
		found.Warn(name, detail, e.Fix)
	}
}

var explanations = map[api.RelayReason]Explanation{
	api.RelayPunching: {Cause: "the first attempt at a direct path has not ended yet"},
	api.RelayBlocked: {
		Cause: "the NATs or firewalls let no direct connection through",
		Fix: "make both NATs keep source ports and allow outgoing TCP to high ports, " +
			"or forward a port to the server and add it to --advertise",
	},
	api.RelayPathLost: {
		Cause: "the direct path has stopped working",
		Fix:   "wait for the agent's next attempt; if this happens often, look for a NAT that drops connections",
	},
	api.RelayNoRendezvous: {
		Cause: "the two sides could not learn each other's addresses from the relay",
		Fix: "check that both reach the relay with the same IP version, " +
			"that the relay is not at --max-connections, and that the link is not overloaded",
	},
	api.RelayForbiddenAddress: {
		Cause: "the relay sees one side at an address that must not be dialled",
		Fix:   "run the relay outside the NATs of both sides, and put no proxy in front of it",
	},
	api.RelayServerUnavailable: {Cause: "the server could not read its store", Fix: "see the server's log"},
	api.RelayRateLimited:       {Cause: "the server's limit on attempts has been reached for now"},
	api.RelayNotActive:         {Cause: "the member is not active"},

	api.RelayAgentDisabled:  {Cause: "the agent runs with --no-hole-punching"},
	api.RelayServerDisabled: {Cause: "the server runs with --no-hole-punching"},
	api.RelayAgentProxy:     {Cause: "the agent is behind HTTPS_PROXY"},
	api.RelayServerProxy:    {Cause: "the server is behind HTTPS_PROXY"},

	api.RelayOldAgent:  {Cause: "the agent is too old for hole punching", Fix: "upgrade the agent"},
	api.RelayOldServer: {Cause: "the server is too old for hole punching", Fix: "upgrade the server"},
	api.RelayOldRelay:  {Cause: "the relay is too old for hole punching", Fix: "upgrade the relay"},
}

// Reasons returns all reasons that this version knows, in alphabetical order.
func Reasons() []api.RelayReason { return slices.Sorted(maps.Keys(explanations)) }

// IsKnown reports whether this version knows a reason. A reason from a peer must pass this check before it is used.
func IsKnown(reason api.RelayReason) bool {
	_, known := explanations[reason]
	return known
}

// Explain describes a reason, even one that this version does not know.
func Explain(reason api.RelayReason) Explanation {
	if explanation, known := explanations[reason]; known {
		return explanation
	}
	return Explanation{Cause: "no direct path is known"}
}
