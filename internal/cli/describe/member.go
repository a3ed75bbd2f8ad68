package describe

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/condition"
	"github.com/muster-k8s/muster/internal/evidence/rule"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// Member returns all that is known about a member. It leaves out the sections that are empty.
func Member(m api.Member) []Section {
	sections := []Section{memberFields(m), claims("CLAIM", m.Claims), candidates(m.Candidates)}
	for _, candidate := range m.Candidates {
		// The holder of a locked key has presented no evidence, so it has no claims of its own.
		if !candidate.Copy {
			sections = append(sections, claims("CLAIM OF "+candidate.Fingerprint, candidate.Claims))
		}
	}
	sections = append(sections, certificates(m))
	return slices.DeleteFunc(sections, func(s Section) bool { return len(s.Rows) == 0 })
}

func memberFields(m api.Member) Section {
	var addresses []string
	for _, address := range m.Addresses {
		addresses = append(addresses, address.String())
	}

	var s Section
	s.field("Name", m.Name)
	s.field("ID", m.ID)
	s.field("State", string(m.State))
	s.field("Reason", m.Reason)
	addConcerns(&s, m)
	s.field("Grant", m.Grant)
	s.field("Role", string(m.Role))
	s.field("Labels", m.Labels.String())
	s.field("Agent name", m.Agent)
	s.field("Kubernetes", m.KubernetesVersion)
	s.field("Kubelet", m.KubeletVersion)
	s.field("Evidence", string(m.Evidence))
	s.field("Issuer", m.Issuer)
	s.field("Subject", m.Subject)
	s.field("Key", string(m.Key))
	s.field("Fingerprint", m.Fingerprint)
	s.field("Key age", display.Age(m.KeySince))
	s.field("Key rotation", KeyRotation(m))
	s.field("Link", Link(m.Link))
	s.field("Relayed because", WhyRelayed(m.Link))
	s.field("Addresses", strings.Join(addresses, ", "))
	s.field("Released", display.TimeWithAge(m.ReleasedAt))
	s.field("Agent", m.Version)
	s.field("Joined", display.TimeWithAge(m.JoinedAt))
	s.field("Last sync", display.TimeWithAge(m.SyncedAt))
	addVault(&s, m.Vault)
	s.field("Invited", Invitee(m))
	addInvitedNode(&s, m)
	s.field("Annotations", m.Annotations.String())
	return s
}

// addConcerns adds each reason why the member needs attention, followed by its fix.
func addConcerns(s *Section, m api.Member) {
	for _, concern := range condition.Of(m, time.Now()).Concerns {
		// A lock is the first concern, and the field Reason has just explained it.
		if concern.Kind != api.ConcernLocked {
			s.field("Problem", concern.Reason)
		}
		s.field("Fix", concern.Fix)
	}
}

func addVault(s *Section, vault *api.VaultStatus) {
	if vault == nil {
		return
	}
	s.field("Vault path", vault.Path)

	login := vault.Login
	if login == nil {
		return
	}
	if login.Usable {
		s.field("Vault login", strings.TrimSuffix("usable; "+login.Reason, "; "))
	} else {
		s.field("Vault login", "not usable: "+login.Reason)
	}
}

// Invitee says for whom a member's name is reserved. It returns "" if the member has no invitation.
func Invitee(m api.Member) string {
	invitation := m.Invitation
	switch {
	case invitation == nil:
		return ""
	case invitation.Ticket != "":
		return "the holder of ticket " + invitation.Ticket + " of grant " + invitation.Grant
	default:
		return "subject " + invitation.Subject + " of grant " + invitation.Grant
	}
}

// addInvitedNode adds the labels and taints that a member has from its invitation, or will get from it.
func addInvitedNode(s *Section, m api.Member) {
	node := m.InvitedNode
	if node == nil && m.Invitation != nil {
		node = m.Invitation.Node
	}
	if node == nil {
		return
	}

	for _, key := range slices.Sorted(maps.Keys(node.Labels)) {
		s.field("Invitation's label", key+"="+node.Labels[key])
	}
	for _, taint := range node.Taints {
		s.field("Invitation's taint", strings.TrimSuffix(taint.Key+"="+taint.Value, "=")+":"+taint.Effect)
	}
}

// Claims returns claims as text, in the form that a grant's rules use.
func Claims(object json.RawMessage) []rule.Reading {
	parsed, _ := rule.ParseClaims(object) // An invited member has no claims to parse.
	return parsed.Readings()
}

func claims(heading string, object json.RawMessage) Section {
	table := Section{Headings: []string{heading, "VALUE"}}
	for _, reading := range Claims(object) {
		table.row(reading.Claim, reading.Value)
	}
	return table
}

// candidates returns the table of the keys that wait to take over a member.
func candidates(waiting []api.Candidate) Section {
	table := Section{Headings: []string{"WAITING", "AS", "GRANT", "SUBJECT", "AGE"}}
	for _, candidate := range waiting {
		waitsAs := "a replacement, named " + candidate.Name
		if candidate.Copy {
			waitsAs = "a new key for the locked member"
		}
		table.row(candidate.Fingerprint, waitsAs, candidate.Grant, candidate.Subject, display.Age(candidate.Since))
	}
	return table
}

func certificates(m api.Member) Section {
	table := Section{Headings: []string{"PROFILE", "FINGERPRINT", "KEYPAIR", "EXPIRES"}}
	for _, cert := range m.Certificates {
		expires := display.RelativeTime(cert.NotAfter)
		if slices.Contains(m.DroppedProfiles, cert.Profile) {
			expires += " (no longer in the grant)"
		}
		table.row(cert.Profile, cert.Fingerprint, cert.Keypair, expires)
	}
	return table
}
