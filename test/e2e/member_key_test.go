package e2e

import (
	"crypto"
	"crypto/x509"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/tpm"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

func savedKey(stateDir string) api.KeyID { return must.Get(state.Dir(stateDir).Load()).KeyID }

func hasRotated(m api.Member) bool {
	return m.KeyRotation != nil && m.KeyRotation.Stage == api.KeyRotationComplete
}

// openEcho opens a stream to an [echo] server. finish checks that the stream has stayed open.
func openEcho(t *testing.T, address string) (finish func()) {
	conn := must.Get(net.Dial("tcp", address))
	t.Cleanup(func() { _ = conn.Close() })
	// This is more than any buffer holds, so the stream is open once it is written.
	message := strings.Repeat("0123456789", 1<<20)
	must.Get(io.WriteString(conn, message))

	return func() {
		t.Helper()
		must.Do(conn.SetDeadline(time.Now().Add(lab.Timeout)))
		must.Do(conn.(*net.TCPConn).CloseWrite())
		answer, _ := io.ReadAll(conn)
		must.Equal(t, "bytes that came back", len(answer), len(message))
	}
}

func TestRotationOfAMemberKeyCutsNoStreamAndShutsOutACopy(t *testing.T) {
	t.Parallel()
	s := startWithService(t, lab.Token)
	dir, exposed := join(t, s.Muster, "g", "a"), "127.0.0.1:"+lab.FreePort(t)
	agent := s.startAgent(dir, "--expose", "app="+echo(t))
	before := s.AwaitMember(t, "a", "linked", linked)
	s.Admin("forward", "a/app", "--listen", exposed).Start(t).AwaitLog(t, "Forwarding")
	finishOutbound, finishInbound, image := openEcho(t, s.address), openEcho(t, exposed), copyOf(t, dir)

	fails(t, s.Admin("rotate", "member", "a", "--wait"), 0, "has a new key")
	after := s.AwaitMember(t, "a", "linked with the new key", linked)
	must.Equal(t, "ID", after.ID, before.ID)
	must.Equal(t, "key", after.Key, savedKey(dir))
	must.Equal(t, "previous key", after.KeyRotation.PreviousKey, before.Key)
	must.Contain(t, s.Admin("describe", "member", "a").Run(t), "Key age", "complete", "not confirmed")
	must.Equal(t, "a new stream works", s.reaches(), true)
	must.Equal(t, "a new stream from the server", exchange(exposed, "x"), "x")

	finishOutbound()
	finishInbound()
	agent.AwaitLog(t, "closed the link of the old member key")

	s.Admin("approve", "a", "--fingerprint", after.Fingerprint).Run(t)
	fails(t, lab.Agent(image, "--once"), 3, "was rotated")
	must.Equal(t, "state", s.Members(t)[0].State, api.StateActive)
}

func TestRotationWaitsForAnAgentThatIsOff(t *testing.T) {
	t.Parallel()
	m := lab.StartMuster(t)
	m.Apply(t, "g", lab.Token)
	dir := join(t, m, "g", "a")

	fails(t, m.Admin("rotate", "member", "a", "--timeout", "100ms"), 4, "waiting for the agent's next sync")
	fails(t, m.Admin("rotate", "member", "typo", "a"), 1, "typo")
	must.Contain(t, m.Admin("describe", "member", "a").Run(t), "pending, requested by")

	lab.Agent(dir, "--once").Run(t)
	must.Equal(t, "rotated", hasRotated(m.Members(t)[0]), true)
}

func TestKubeletStaysReadyThroughARotationOfItsMemberKey(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.Nodes...)
	t.Parallel()
	c := lab.NewCluster(t)
	m := c.StartEnforced(t, "--egress-socket", lab.SocketPath(t))
	m.Apply(t, "g", lab.Token, "services: [apiserver]")
	startBehindNAT(t, c, m, "a", nil)

	m.Admin("rotate", "member", "a", "--wait").Run(t)
	awaitHeartbeat(t, c, "a")
	reachesBothWays(t, c, "a")
}

func TestRotatedKeyOfATPMMemberMustBeInTheSameTPM(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, lab.TPMs...)
	t.Parallel()
	m, maker, dir := lab.StartMuster(t), lab.NewTPMMaker(t), t.TempDir()
	own, other := maker.Start(t), maker.Start(t)
	m.Apply(t, "g", fmt.Sprintf("evidence: {tpm: {ekCAs: %q}}", maker.CA(t)), "approval: auto", "when: 'true'")
	lab.Agent(dir, "--once", "--name", "a", "--tpm", own.Socket, "--ticket-file", m.TicketFile(t, "g")).Run(t)
	name, first := m.Members(t)[0].Name, savedKey(dir)

	m.Admin("rotate", "member", name).Run(t)
	lab.Agent(dir, "--once").Run(t)
	saved := must.Get(state.Dir(dir).Load())
	must.Equal(t, "the key is the old one", saved.KeyID == first, false)
	must.Equal(t, "the new key's TPM", tpm.DeviceOf(saved.Key), tpm.Device(own.Socket))
	must.Equal(t, "rotated", hasRotated(m.Members(t)[0]), true)

	// The next key is a file, which could be taken to another machine.
	m.Admin("rotate", "member", name).Run(t)
	saved.RotatingTo = must.Get(pki.EncodeKey(must.Get(pki.NewKey())))
	must.Do(state.Dir(dir).Save(saved))
	fails(t, lab.Agent(dir, "--once"), 1, "not in a TPM")
	must.Equal(t, "key", m.Members(t)[0].Key, saved.KeyID)

	// The grant accepts the other TPM too, but only for another member.
	successor := must.Get(tpm.Device(other.Socket).Open(must.Get(tpm.Device(other.Socket).Generate())))
	must.Fail(t, presentAttestedKey(t, dir, successor), api.CodeEvidenceRefused, "identifies subject")
}

// presentAttestedKey offers the server a key in any TPM as the new member key, and answers the challenges.
func presentAttestedKey(t *testing.T, stateDir string, successor crypto.Signer) error {
	saved, id := must.Get(state.Dir(stateDir).Load()), must.Get(pki.KeyID(successor.Public()))
	old := must.Get(tpm.DeviceOf(saved.Key).Open(saved.Key))
	request := api.NewKeyRequest{Nonces: []string{saved.Nonce}, Endorsements: []api.Endorsement{{
		PublicKey: must.Get(x509.MarshalPKIXPublicKey(old.Public())),
		Signature: must.Get(pki.SignMessage(old, api.EndorsementMessage(id))),
	}}}
	client := must.Get(transport.NewClient(saved.Addresses, saved.Pin, successor))
	defer client.Close()

	for {
		response, err := transport.Call[api.NewKeyResponse](
			t.Context(), client, http.MethodPost, api.PathNewKey, request)
		if err != nil || response.Challenge == nil {
			return err
		}
		question := evidence.Question{Params: response.Challenge.Params, Key: successor, KeyID: id}
		proof := must.Get(tpm.NewProver(evidence.Sources{}).Prove(t.Context(), question))
		request.Evidence = &api.Evidence{Kind: api.EvidenceTPM, Proof: proof}
	}
}

func TestVaultLoginFollowsARotatedMemberKey(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "vault")
	t.Parallel()
	v, id, dir := lab.StartVault(t), startIssuer(t), t.TempDir()
	m := lab.StartMuster(t, v.Flags(t, "-policy=secrets", "-policy=logins")...)
	m.Apply(t, "g", lab.OIDC(id), "when: 'true'", "memberName: claims.sub", "secrets: {vaultLogin: true}")
	jwtFor := func(audience string) string { return tempFile(t, id.JWT(issuer.Claims{"sub": "a", "aud": audience})) }
	boundTo := func(key api.KeyID) string { return jwtFor(api.OIDCSpec{Audience: issuer.Audience}.BoundAudience(key)) }
	lab.Agent(dir, "--once", "--jwt-file", jwtFor(issuer.Audience), "--ticket-file", m.TicketFile(t, "g")).Run(t)
	oldKey := savedKey(dir)

	m.Admin("rotate", "member", "a").Run(t)
	m.Admin("secret", "put", "--member", "a", "key").Input("first").Run(t)
	lab.Agent(dir, "--once", "--jwt-file", jwtFor(issuer.Audience)).Run(t)
	must.Equal(t, "secret", lab.ReadFile(t, filepath.Join(dir, "secrets", "key")), "first")

	m.Admin("secret", "put", "--member", "a", "key").Input("second").Run(t)
	must.Contain(t, lab.Agent(dir, "--once", "--jwt-file", boundTo(oldKey)).Try().Stderr, "the secrets are delayed")
	lab.Agent(dir, "--once", "--jwt-file", boundTo(savedKey(dir))).Run(t)
	must.Equal(t, "secret", lab.ReadFile(t, filepath.Join(dir, "secrets", "key")), "second")
}

func rotationOfASpokesKey(p pair) {
	const name = "rotated"
	p.spoke.Kubectl("create", "namespace", name).Run(p)
	p.join(name, "auto", "--name", name).Run(p)
	before, oldCredentials := p.published(name, api.HubKeyKey), p.asSpoke(name)

	p.muster.Admin("rotate", "member", name).Run(p)
	p.agent(name, "--once").Run(p)
	p.muster.AwaitMember(p, name, "rotated", hasRotated)
	must.Equal(p, "the published key is the old one", p.published(name, api.HubKeyKey) == before, false)
	p.asSpoke(name).With("get", "configmaps").Run(p)
	oldCredentials.With("get", "configmaps").Run(p) // A controller may not have loaded the new Secret yet.
	p.agent(name, "--once").Run(p)
}

// rotatingMemberKey is a step of [TestEveryWriteCanFail].
func rotatingMemberKey(tr *trial) (act, check func()) {
	tr.joined()
	before := tr.member()
	act = func() {
		tr.do(tr.server.Admin("rotate", "member", trialMember))
		tr.do(tr.agent())
	}
	return act, func() {
		after := tr.member()
		must.Equal(tr, "rotated", hasRotated(*after), true)
		must.Equal(tr, "previous key", after.KeyRotation.PreviousKey, before.Key)
		must.Equal(tr, "key", after.Key, savedKey(tr.path(nodeDir)))
	}
}

// confirmingMemberKey is a step of [TestEveryWriteCanFail].
func confirmingMemberKey(tr *trial) (act, check func()) {
	rotate, _ := rotatingMemberKey(tr)
	rotate()
	approve := tr.server.Admin("approve", trialMember, "--fingerprint", tr.member().Fingerprint)
	return func() { tr.do(approve) }, func() { must.Equal(tr, "confirmed", tr.member().KeyRotation.Confirmed, true) }
}

// Each round rotates the key once, and kills the agent, the server or both until the rotation is complete.
func TestKillsAtRandomInstantsOfAKeyRotationLoseNothing(t *testing.T) {
	lab.FullOnly(t)
	t.Parallel()
	random := rand.New(rand.NewPCG(*killsSeed, 0)) //nolint:gosec // A run must be repeatable from its seed.
	m := lab.StartMuster(t)
	m.Apply(t, "g", lab.Token)
	dir := join(t, m, "g", "a")
	before := m.Members(t)[0]

	m.Admin("rotate", "member", "a").Run(t)
	began := time.Now()
	lab.Agent(dir, "--once").Run(t)
	pace, rounds := time.Since(began), 1

	for kills := 0; kills < *killsWanted/2; rounds++ {
		m.Admin("rotate", "member", "a").Run(t)
		for range maxWaves {
			agent := lab.Agent(dir, "--once").Start(t)
			time.Sleep(time.Duration(random.Float64() * float64(pace)))
			if random.IntN(3) == 0 {
				m.Stop(t, syscall.SIGKILL)
				m.Restart(t)
			}
			agent.Kill()
			if agent.Wait(t) != diedOfSignal {
				break
			}
			kills++
		}

		lab.Agent(dir, "--once").Run(t)
		after := m.Members(t)
		must.Equal(t, "members, ID and state", fmt.Sprint(len(after), after[0].ID, after[0].State),
			fmt.Sprint(1, before.ID, api.StateActive))
		must.Equal(t, "key", after[0].Key, savedKey(dir))
		must.Equal(t, "rotated", hasRotated(after[0]), true)
		must.Do(checkRecorded(credentialsIn(dir), after[0].Certificates))
	}
	must.Equal(t, "audited rotations", strings.Count(m.Admin("audit", "log").Run(t), " rotate-key "), rounds)
	m.Admin("audit", "verify").Run(t)
}
