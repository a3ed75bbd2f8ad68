package booted

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab/guest"
	"github.com/muster-k8s/muster/test/must"
)

const (
	// otherKernelArgument does nothing. It only makes the kernel's command line differ.
	otherKernelArgument = "lab.other=1"

	secretsDir         = agentState + "/secrets"
	kubeletCertificate = agentState + "/pki/kubelet.pem"
)

func TestMachineGetsNothingWhileItBootsWithAnotherCommandLine(t *testing.T) {
	guest.NeedUEFI(t)
	c, g := guest.StartCluster(t), guest.BootUEFI(t, "worker")
	g.Install(t, guest.Package(t))
	n := measuredNode{node: node{Guest: g.Guest, cluster: c}, ekHash: g.Run(t, "muster tpm identify")}
	trusted := n.measure(t)

	step(t, "JoinsAndGetsASecret", func(t *testing.T) {
		n.acceptBoots(t, trusted)
		n.putSecret(t, "disk.key", "first")
		n.WriteFile(t, "ticket", c.Muster.Admin("ticket", "nodes").Run(t))
		n.Run(t, "muster agent install --ticket-file ticket --tpm /dev/tpmrm0")
		must.Equal(t, "secrets", n.secrets(t), "disk.key:first")
		n.checkClaims(t, n.awaitAccepted(t), trusted)
	})

	// Without this file, the agent asks for a certificate as soon as it starts.
	n.Run(t, "systemctl stop muster-agent && rm "+kubeletCertificate)
	n.putSecret(t, "disk.key", "second")
	n.putSecret(t, "new.key", "new")
	issued := n.member(t).Certificates

	g.PowerCycle(t, otherKernelArgument)
	other := n.measure(t)
	step(t, "AnotherCommandLineGetsNothing", func(t *testing.T) {
		// The kernel measures its command line into PCR 9. IMA then measures PCRs 0 to 9 into PCR 10.
		must.Equal(t, "PCRs that differ", fmt.Sprint(differingPCRs(trusted, other)), "[9 10]")
		member := n.awaitRefused(t)
		n.checkClaims(t, member, other)

		must.Equal(t, "secrets", n.secrets(t), "disk.key:first")
		n.Run(t, "test ! -e "+kubeletCertificate)
		must.Equal(t, "certificates", fmt.Sprint(member.Certificates), fmt.Sprint(issued))
	})

	// From the next boot on, the secrets are only in memory, as the guide recommends.
	n.Run(t, "rm "+secretsDir+"/* && echo 'tmpfs "+secretsDir+" tmpfs mode=0700 0 0' >>/etc/fstab")

	g.PowerCycle(t)
	step(t, "FirstCommandLineRecoversWithoutAnAdministrator", func(t *testing.T) {
		n.Await(t, listSecrets, "disk.key:second\nnew.key:new")
		n.checkClaims(t, n.awaitAccepted(t), trusted)
		n.awaitReady(t)
		n.checkRunsHardened(t, "muster-agent")
	})

	g.PowerCycle(t, otherKernelArgument)
	step(t, "SecretsInMemoryAreGoneAfterAnotherBoot", func(t *testing.T) {
		n.awaitRefused(t)
		must.Equal(t, "secrets", n.secrets(t), "")
	})
	step(t, "RuleThatAcceptsBothBootsLetsTheMachineBackIn", func(t *testing.T) {
		n.acceptBoots(t, trusted, other)
		n.Await(t, listSecrets, "disk.key:second\nnew.key:new")
		n.awaitAccepted(t)
	})
	step(t, "RuleThatDropsTheRunningBootEndsTheLink", func(t *testing.T) {
		n.acceptBoots(t, trusted)
		n.awaitRefused(t)
	})
}

// measuredNode is a node that joins by its TPM, under a grant with quote.
type measuredNode struct {
	node
	ekHash string
}

// bootClaims are the claims that come from a quote and an event log.
type bootClaims struct {
	PCRs map[string]string
	Boot struct {
		SecureBoot *bool
		Cmdline    string
	}
}

// measurement is the output of `muster tpm measure`.
type measurement struct {
	Claims bootClaims
	When   string
}

func (n measuredNode) measure(t *testing.T) (m measurement) {
	t.Helper()
	if err := json.Unmarshal([]byte(n.Run(t, "muster tpm measure -o json")), &m); err != nil {
		t.Fatal(err)
	}
	return m
}

func differingPCRs(a, b measurement) (differing []int) {
	for index := range len(a.Claims.PCRs) {
		if key := strconv.Itoa(index); a.Claims.PCRs[key] != b.Claims.PCRs[key] {
			differing = append(differing, index)
		}
	}
	return differing
}

// acceptBoots applies a grant that accepts each of the boots.
func (n measuredNode) acceptBoots(t *testing.T, boots ...measurement) {
	t.Helper()
	var rules []string
	for _, boot := range boots {
		rules = append(rules, "("+boot.When+")")
	}
	n.cluster.Muster.Apply(t, "nodes",
		fmt.Sprintf("evidence: {tpm: {ekHashes: [%q], quote: true}}", n.ekHash),
		"when: "+strings.Join(rules, " || "),
		"networks: ["+guest.Network+"]")
}

func (n measuredNode) putSecret(t *testing.T, key, value string) {
	t.Helper()
	n.cluster.Muster.Admin("secret", "put", "--grant", "nodes", key).Input(value).Run(t)
}

// listSecrets prints a line KEY:VALUE for each secret on the node. grep exits with status 1 if there is none.
const listSecrets = "cd " + secretsDir + " && { grep -r '' || test $? = 1; } | sort"

func (n measuredNode) secrets(t *testing.T) string {
	t.Helper()
	return n.Run(t, listSecrets)
}

func (n measuredNode) member(t *testing.T) api.Member {
	t.Helper()
	return n.awaitMember(t, "known", func(api.Member) bool { return true })
}

// awaitMember is like lab.Muster.AwaitMember, but waits as long as a guest needs.
func (n measuredNode) awaitMember(t *testing.T, what string, wanted func(api.Member) bool) (member api.Member) {
	t.Helper()
	guest.Await(t, "the member to be "+what, func() error {
		output := n.cluster.Muster.Admin("get", "member", n.Name, "-o", "json").Run(t)
		member = api.Member{}
		if json.Unmarshal([]byte(output), &member) != nil || !wanted(member) {
			return fmt.Errorf("`muster get member` printed %s", output)
		}
		return nil
	})
	return member
}

func bootProblem(m api.Member) string {
	i := slices.IndexFunc(m.Problems, func(p api.HealthProblem) bool { return p.Check == api.HealthBoot })
	if i < 0 {
		return ""
	}
	return m.Problems[i].Reason
}

func (n measuredNode) awaitAccepted(t *testing.T) api.Member {
	t.Helper()
	return n.awaitMember(t, "linked and healthy", func(m api.Member) bool {
		return m.Connected && len(m.Problems) == 0
	})
}

// awaitRefused waits until both the agent and the server report that the grant refuses the boot.
func (n measuredNode) awaitRefused(t *testing.T) api.Member {
	t.Helper()
	n.Await(t, "journalctl --boot --unit muster-agent", "does not accept what this machine booted")
	member := n.awaitMember(t, "refused and without a link", func(m api.Member) bool {
		return bootProblem(m) != "" && !m.Connected
	})
	must.Contain(t, bootProblem(member), "PCR 9 ")
	must.Contain(t, n.cluster.Muster.Admin("get", "members", "--unhealthy").Run(t), n.Name)
	return member
}

// checkClaims compares the server's claims with the output of `muster tpm measure`, and with what the kernel reports.
// The server has facts in claims.boot only if the agent could read the event log from inside its unit's sandbox.
func (n measuredNode) checkClaims(t *testing.T, member api.Member, measured measurement) {
	t.Helper()
	var proven bootClaims
	if err := json.Unmarshal(member.Claims, &proven); err != nil {
		t.Fatal(err)
	}
	pcr9 := strings.ToLower(n.Run(t, "cat /sys/class/tpm/tpm0/pcr-sha256/9"))
	cmdline := n.Run(t, "cat /proc/cmdline")

	for source, claims := range map[string]bootClaims{"the server": proven, "muster tpm measure": measured.Claims} {
		must.Equal(t, "PCR 9 from "+source, claims.PCRs["9"], pcr9)
		must.Equal(t, "the command line from "+source, claims.Boot.Cmdline, cmdline)
		if isOn := claims.Boot.SecureBoot; isOn == nil || *isOn {
			t.Errorf("the claims from %s do not say that Secure Boot is off", source)
		}
	}
}
