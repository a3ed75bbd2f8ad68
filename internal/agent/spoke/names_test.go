package spoke

import (
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/test/must"
)

// stateAt returns the state of an agent that asked for the name, and has reached the stage.
func stateAt(stage joinStage, name string) *state.State {
	s := &state.State{Name: name}
	if stage >= hasJoined {
		s.Member.Name = name
	}
	if stage >= hasCertificate {
		s.Held = []state.Held{{}}
	}
	return s
}

func TestChangeOfNameNeverLosesTheMostAdvancedState(t *testing.T) {
	working := stateAt(hasCertificate, "paris")
	other := stateAt(hasCertificate, "lyon")
	typo := stateAt(hasJoined, "typo")
	namedByGrant := stateAt(hasCertificate, "asked")
	namedByGrant.Member.Name = "given"

	for _, c := range []struct {
		what, name              string
		current, previous, want *state.State
		wantKept                string
	}{
		{"the same name", "paris", working, other, working, previousKey},
		{"no name", "", working, other, working, previousKey},
		{"a new name", "rome", working, nil, nil, stateKey},
		{"a third name", "rome", working, other, nil, stateKey},
		{"the earlier name", "lyon", working, other, other, stateKey},
		{"a second typo", "rome", typo, working, nil, previousKey},
		{"no name after a typo", "", typo, working, working, stateKey},
		{"any name, if the grant chose one", "rome", namedByGrant, nil, namedByGrant, previousKey},
	} {
		chosen, kept := chooseState(c.name, c.current, c.previous)
		must.Equal(t, "the state for "+c.what, chosen, c.want)
		must.Equal(t, "the kept state for "+c.what, kept, c.wantKept)
	}
}

func TestNamesAreRecoveredFromTheCertificateOrElseFromTheKeys(t *testing.T) {
	inKeys := identity{"edited", "keys"}
	for _, c := range []struct {
		commonName   string
		inKeys, want identity
	}{
		{api.ClusterPrefix + "paris:a1", inKeys, identity{"paris", "a1"}},
		{"system:custom:paris:a1", inKeys, inKeys},
		{"system:custom:paris:a1", identity{}, identity{"paris", "a1"}},
		{"", inKeys, inKeys},
		{"paris", identity{}, identity{}},
		{"", identity{"Not A Label", "a1"}, identity{}},
	} {
		must.Equal(t, "the names for "+c.commonName, recoverIdentity(c.commonName, c.inKeys), c.want)
	}
}

func TestAgentKeepsItsNameOnlyWhileTheClusterDoes(t *testing.T) {
	published := identity{"paris", "a1"}
	for name, keeps := range map[string]bool{"": true, "paris": true, "lyon": false} {
		join := agent.JoinConfig{Name: name}
		must.Do(chooseNames(&join, nil, published, "cluster-0123"))
		must.Equal(t, "the agent keeps its name with --name="+name, join.AgentName == "a1", keeps)
		must.Equal(t, "the default name", join.Hostname, "paris")
	}
}

func TestClusterWithoutAnyNameIsRefusedUnlessItIsInvited(t *testing.T) {
	join := agent.JoinConfig{Ticket: new(api.Ticket)}
	must.Fail(t, chooseNames(&join, nil, identity{}, ""), api.CodeInvalid, "kube-system")

	join.Ticket.Name = "invited"
	must.Do(chooseNames(&join, nil, identity{}, ""))
}
