package roster_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/admission/roster"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// The steps of [TestPromisesHoldInRandomHistories].

func (w *world) commonSteps() []func() {
	return slices.Concat(
		slices.Repeat([]func(){w.machine.runAgent}, 8),
		slices.Repeat([]func(){w.machine.install, w.admin.approveKey, w.machine.useWithoutSync}, 3),
		[]func(){w.admin.changeGrant, w.admin.forgetMember, w.environment.registerOwnNode},
	)
}

func (w *world) rareSteps() []func() {
	return []func(){
		w.machine.copyDisk, w.machine.copyDisk, w.machine.restartAgent, w.machine.connectOrDisconnect,
		w.machine.fillCandidates, w.machine.orderFromAnyKeypair, w.admin.denyKey, w.admin.revokeMember,
		w.admin.releaseMember, w.admin.inviteMachine, w.admin.declareInvitation, w.admin.prune,
		w.admin.replaceTicket, w.admin.changeSecret, w.admin.rotateCA, w.admin.recreateGrant,
		w.admin.changeGrant, w.environment.registerForeignNode, w.environment.deleteNode, w.environment.wait,
		w.environment.wait, w.environment.backUpOrRestore, w.Restart,
	}
}

// worldMachine is a machine and its agent.
type worldMachine struct {
	*rostertest.Machine
	label, grant, subject string
	// token is the machine's evidence, if its grant takes tokens.
	token string
	// hasEvidence is false for a copy of a disk.
	hasEvidence bool
	// showedEvidence is set once this machine has shown evidence.
	showedEvidence bool
	// syncs is [world.syncs] as of its last sync. If that count is higher now, its disk is outdated.
	syncs   int
	secrets string
}

func (w *world) anyName() string { return oneOf(w.Rand, worldNames...) }

func (w *world) anyGrant() grantSettings { return w.grants[oneOf(w.Rand, w.inUse...)] }

// anyMachine favours the machines that are members or wait to be, and then the newest.
func (w *world) anyMachine() *worldMachine {
	members := w.AllMembers()
	isUnknown := func(m *worldMachine) bool { return memberWithKey(members, m.Key) == nil }
	known := slices.DeleteFunc(slices.Clone(w.machines), isUnknown)
	if len(known) > 0 && !w.chance(5) {
		return oneOf(w.Rand, known...)
	}
	return oneOf(w.Rand, w.machines[max(len(w.machines)-4, 0):]...)
}

// memberOf returns the member that has the key as its own or as a candidate, or nil.
func (w *world) memberOf(key api.KeyID) *api.Member { return memberWithKey(w.AllMembers(), key) }

func memberWithKey(members []api.Member, key api.KeyID) *api.Member {
	for _, m := range members {
		if m.Key == key || slices.ContainsFunc(m.Candidates, func(c api.Candidate) bool { return c.Key == key }) {
			return &m
		}
	}
	return nil
}

func (w *world) newMachine(grant, subject, name string) *worldMachine {
	m := &worldMachine{Machine: w.Machine(name).Start(), grant: grant, subject: subject,
		token: w.ticket, hasEvidence: true}
	m.label = fmt.Sprintf("machine %d (grant %s, subject %s, name %s)", len(w.machines), grant, subject, name)
	return m
}

// machineSteps are the steps that machines and their agents take.
type machineSteps struct{ *world }

func (w machineSteps) install() {
	m := w.newMachine(w.anyGrant().name, oneOf(w.Rand, worldSubjects...), w.anyName())
	w.machines = append(w.machines, m)
	w.showEvidence(m, false)
}

// fillCandidates fills a member's list of keys that wait.
func (w machineSteps) fillCandidates() {
	member := w.memberOf(w.anyMachine().Key)
	if member == nil || member.State != api.StateActive || w.grants[member.Grant].takesToken {
		return
	}
	w.SetPresence(member.Key, roster.Present)
	for range 8 {
		w.step(func() { w.showEvidence(w.newMachine(member.Grant, member.Subject, member.Name), false) })
	}
}

func (w machineSteps) showEvidence(m *worldMachine, again bool) bool {
	g := w.grants[m.grant]
	request := api.JoinRequest{Grant: g.name, Name: m.Name, Evidence: w.jwt(m.subject, m.Name),
		Reattest: again, Run: m.Run}
	if g.takesToken {
		request.Evidence = rostertest.Token(m.token)
	}
	if g.role == api.RoleCluster && !again {
		request.Agent = "agent"
	}
	w.noteCall(m, false)
	_, err := w.Join(w.t.Context(), m.Key, request)
	if !w.did(m.label+" shows evidence", err) {
		return false
	}
	m.showedEvidence = true
	return true
}

// runAgent does one pass of an agent: it syncs, reacts to a refusal, and fetches all that it may have.
func (w machineSteps) runAgent() {
	m := w.anyMachine()
	var orders []api.Profile
	if w.chance(2) {
		orders = m.Plan.Profiles
	}
	switch w.syncAndCollect(m, m.Next(orders...)) {
	case api.CodeStale, api.CodeLocked:
		w.offerKey(m)
	case api.CodeUnknownMember:
		if m.hasEvidence || w.grants[m.grant].takesToken {
			w.showEvidence(m, false)
		}
	case api.CodeReattest:
		if m.hasEvidence && w.showEvidence(m, true) {
			w.syncAndCollect(m, m.Next(orders...))
		}
	}
}

func (w machineSteps) orderFromAnyKeypair() {
	m := w.anyMachine()
	request := m.Next(m.Plan.Profiles...)
	keypair := oneOf(w.Rand, must.Get(w.Keyset(w.t.Context(), api.KeysetKubernetes)).Keypairs...)
	for i := range request.CSRs {
		request.CSRs[i].Keypair = keypair.ID
	}
	w.syncAndCollect(m, request)
}

func (w machineSteps) syncAndCollect(m *worldMachine, request api.SyncRequest) api.Code {
	request.Stays, request.Secrets = true, m.secrets
	w.noteCall(m, true)
	before := w.memberOf(m.Key)
	response, err := m.Send(request)
	if !w.did(fmt.Sprintf("%s syncs with %d CSRs", m.label, len(request.CSRs)), err) {
		w.checker.checkRefusedSync(m, before, err)
		return api.CodeOf(err)
	}
	w.checker.checkMembers() // the sync may have been a takeover
	w.checker.checkSync(m, before, response)
	if response.Secrets.Values != nil {
		m.secrets = response.Secrets.Values.Digest()
	}

	switch {
	case response.Plan.Node.Output == api.OutputK3s:
		var token string
		token, err = w.tokenAfterSync(w.cluster, m.Machine)
		if w.did(m.label+" asks for a token", err) && token != "" {
			w.checker.checkToken(m, token)
		}
	case response.Plan.Role == api.RoleControlPlane && w.chance(2):
		err = w.fetchBundle(m)
	}
	return api.CodeOf(err)
}

func (w machineSteps) fetchBundle(m *worldMachine) error {
	err := w.bundle(m.Machine)
	if w.did(m.label+" asks for the bundle", err) {
		w.checker.checkBundle(m)
	}
	return err
}

func (w machineSteps) offerKey(m *worldMachine) {
	old, next := m.Key, w.Machine("")
	w.noteCall(m, false)
	err := w.Offer(w.t.Context(), old, api.OfferRequest{Key: next.Key})
	if w.did(m.label+" offers a new key", err) {
		m.WithKey(next.Signer)
		m.syncs = 0
	}
	if member := w.memberOf(old); member == nil || member.State != api.StateLocked {
		w.broken("a machine has learned of a copy, and its member is not locked")
	}
}

// useWithoutSync is an agent on a read-only disk, or an attacker who knows that a sync would reveal the copy.
func (w machineSteps) useWithoutSync() {
	m := w.anyMachine()
	member := w.memberOf(m.Key)
	if member == nil {
		return
	}
	if member.Role == api.RoleControlPlane {
		w.noteCall(m, false)
		_ = w.fetchBundle(m) // fetchBundle checks the result itself.
	}
	w.noteCall(m, false)
	if w.did(m.label+" reaches a service", w.reach(member.Name, m.Machine)) {
		w.checker.checkService(m)
	}
}

func (w machineSteps) copyDisk() {
	original := w.anyMachine()
	copied := *original
	copied.Machine, copied.hasEvidence, copied.showedEvidence = original.Copy(), false, false
	copied.label = fmt.Sprintf("machine %d (a copy)", len(w.machines))
	w.machines, w.copied[copied.Key] = append(w.machines, &copied), true
	w.did(copied.label+" is made of "+original.label, nil)
}

func (w machineSteps) restartAgent() { w.anyMachine().Start() }

func (w machineSteps) connectOrDisconnect() {
	w.SetPresence(w.anyMachine().Key, oneOf(w.Rand, roster.Present, roster.Absent))
}

// adminSteps are the steps that administrators take.
type adminSteps struct{ *world }

func (w adminSteps) anyDecision() api.DecisionRequest {
	m := w.anyMachine()
	if member := w.memberOf(m.Key); member != nil {
		return api.DecisionRequest{Name: member.Name, Fingerprint: m.Key.Short()}
	}
	return api.DecisionRequest{Name: w.anyName()}
}

func (w adminSteps) approveKey() {
	request := w.anyDecision()
	request.AcceptNode = w.chance(8)
	w.intent = intent{approves: true, acceptsNode: request.AcceptNode}
	w.did(fmt.Sprintf("approve %+v", request), errOf(w.Approve(w.t.Context(), rostertest.Admin, request)))
}

func (w adminSteps) denyKey() {
	request := w.anyDecision()
	w.intent = intent{endsInvitation: true}
	w.did(fmt.Sprintf("deny %+v", request), errOf(w.Deny(w.t.Context(), rostertest.Admin, request)))
}

func (w adminSteps) revokeMember() {
	name := w.anyName()
	w.intent = intent{endsInvitation: true}
	if w.did("revoke "+name, w.revoke(name)) && w.chance(2) {
		w.environment.removeNode(name)
	}
}

func (w adminSteps) forgetMember() {
	name := w.anyName()
	if state := w.before[name].State; state != api.StateRevoked && w.chance(2) {
		return
	}
	w.intent = intent{endsInvitation: true, forgets: true}
	w.did("forget "+name, w.forget(name))
}

func (w adminSteps) releaseMember() {
	name := w.anyName()
	if !w.did("release "+name, errOf(w.Release(w.t.Context(), rostertest.Admin, api.RemovalRequest{Name: name}))) {
		return
	}
	delete(w.guarded, name)
	if w.chance(3) {
		w.did("the node of "+name+" leaves", w.FinishRelease(w.t.Context(), name))
	}
}

func (w adminSteps) anyInvitation() api.InviteRequest {
	g := w.anyGrant()
	request := api.InviteRequest{Name: w.anyName(), Grant: g.name, Replace: w.chance(2)}
	if !g.takesToken {
		request.Subject = oneOf(w.Rand, worldSubjects...)
	}
	return request
}

func (w adminSteps) inviteMachine() {
	request := w.anyInvitation()
	w.intent = intent{endsInvitation: true}
	minted, err := w.Invite(w.t.Context(), rostertest.Admin, request)
	if w.did(fmt.Sprintf("invite %+v", request), err) && minted.Token != "" {
		m := w.newMachine(request.Grant, "", request.Name)
		m.token, w.machines = minted.Token, append(w.machines, m)
	}
}

func (w adminSteps) declareInvitation() {
	i := w.anyInvitation()
	w.intent = intent{endsInvitation: true}
	w.did(fmt.Sprintf("apply invitation %+v", i), errOf(w.Apply(w.t.Context(), rostertest.Admin, api.ApplyRequest{
		Invitations: []api.InvitationDocument{{
			APIVersion: api.Version, Kind: api.KindInvitation, Metadata: api.Metadata{Name: i.Name},
			Spec: api.InvitationSpec{Grant: i.Grant, Subject: i.Subject, Replace: i.Replace},
		}},
	})))
}

func (w adminSteps) prune() {
	if m, ok := w.before[w.anyName()]; ok && m.State != api.StateInvited {
		request := api.RemovalRequest{Name: m.Name, PruneID: m.ID}
		w.did("prune "+m.Name, errOf(w.Forget(w.t.Context(), rostertest.Admin, request)))
	}
}

func (w adminSteps) replaceTicket() {
	if g := w.anyGrant(); g.takesToken {
		for _, ticket := range must.Get(w.Tickets(w.t.Context(), records.Page{Limit: 1})).Items {
			w.did("cancel a ticket", w.CancelTicket(w.t.Context(), rostertest.Admin, ticket.Name))
		}
		w.mintTicket(g)
	}
}

func (w adminSteps) mintTicket(g grantSettings) {
	request := api.TicketRequest{Grant: g.name, Uses: 1000, TTL: api.Duration(1000 * time.Hour)}
	w.ticket = must.Get(w.MintTicket(w.t.Context(), rostertest.Admin, request)).Token
}

func (w adminSteps) changeSecret() {
	name := w.anyName()
	if w.chance(4) {
		request := api.SecretRequest{Member: name, Key: "k"}
		w.did("delete a secret of "+name, errOf(w.DeleteSecret(w.t.Context(), rostertest.Admin, request)))
	} else {
		w.did("put a secret of "+name, w.putSecret(name, fmt.Sprint(w.Uint64())))
	}
}

func (w adminSteps) rotateCA() {
	step := oneOf(w.Rand, api.RotateStage, api.RotateStage, api.RotatePromote, api.RotatePromote,
		api.RotateRetire, api.RotateAbort)
	w.did("rotate: "+string(step), errOf(rotate(w.t, w.Fixture, step, func(r *api.RotateRequest) { r.Force = true })))
}

func (w adminSteps) changeGrant() {
	g := w.anyGrant()
	switch w.IntN(8) {
	case 0, 1:
		g.excluded = oneOf(w.Rand, "", oneOf(w.Rand, worldSubjects...))
	case 2:
		g.manual = !g.manual
	case 3:
		g.replace = oneOf(w.Rand, api.ReplaceAuto, api.ReplaceAuto, api.ReplaceApprove, api.ReplaceNever)
	case 4:
		g.maxMembers = oneOf(w.Rand, -1, -1, 0, 1)
	case 5:
		g.maxOffline = oneOf(w.Rand, 0, 2*time.Hour, 4*time.Hour, 8*time.Hour)
	case 6:
		g.reattest = !g.reattest
	case 7:
		g.forgetWithNode = g.role != api.RoleCluster && !g.forgetWithNode
	}
	w.applyGrant(g)
}

func (w adminSteps) recreateGrant() {
	g := w.anyGrant()
	if w.did("delete grant "+g.name, w.DeleteGrant(w.t.Context(), rostertest.Admin, g.name)) {
		delete(w.grants, g.name)
		w.applyGrant(g)
	}
}

func (w adminSteps) applyGrant(g grantSettings) {
	spec := []string{
		"role: " + string(g.role), "replace: " + string(g.replace), "services: [db]", "secrets: {generate: [disk]}",
		"approval: auto", fmt.Sprint("reattest: ", g.reattest), fmt.Sprint("forgetWithNode: ", g.forgetWithNode),
	}
	if g.manual {
		spec[slices.Index(spec, "approval: auto")] = "approval: manual"
	}
	if g.takesToken {
		spec = append(spec, lab.Token, "certificates: [kubelet, kube-proxy]")
	} else {
		spec = append(spec, "memberName: claims.host", fmt.Sprintf("when: claims.sub != %q", g.excluded),
			fmt.Sprintf("evidence: {oidc: {issuer: %q, audience: muster, jwks: %q}}", w.issuer.URL, w.issuer.JWKS()))
	}
	if g.output != "" {
		spec = append(spec, "output: "+string(g.output))
	}
	if g.maxMembers >= 0 {
		spec = append(spec, fmt.Sprint("maxMembers: ", g.maxMembers))
	}
	if g.maxOffline > 0 {
		spec = append(spec, fmt.Sprint("maxOffline: ", g.maxOffline))
	}
	w.SetGrant(g.name, spec...)
	w.did(fmt.Sprintf("apply %+v", g), nil)

	if _, existed := w.grants[g.name]; !existed && g.takesToken {
		w.mintTicket(g)
	}
	w.grants[g.name] = g
	for id, facts := range w.members {
		if facts.grant == g.name && facts.allowance != 0 && (g.maxOffline == 0 || g.maxOffline > facts.allowance) {
			w.update(id, func(facts *memberFacts) { facts.allowance = g.maxOffline })
		}
	}
}

// environmentSteps are events in the cluster, the clock and the store.
type environmentSteps struct{ *world }

func (w environmentSteps) registerOwnNode() {
	m := w.before[w.anyName()]
	if m.State == api.StateActive && m.Role != api.RoleCluster && w.cluster.uidOf(m.Name) == "" {
		w.cluster.register(m.Name)
		w.controlPlaneNodes[w.cluster.uidOf(m.Name)] = m.Role == api.RoleControlPlane
		w.did("the kubelet of "+m.Name+" registers", w.NodeRegistered(w.t.Context(), m.Name))
	}
}

// registerForeignNode is a kubeadm join. While a node is an active member, the webhook refuses that under its name.
func (w environmentSteps) registerForeignNode() {
	name := w.anyName()
	if m := w.before[name]; (m.State != api.StateActive || m.Role == api.RoleCluster) && w.cluster.uidOf(name) == "" {
		w.cluster.register(name)
		w.foreignNodes[w.cluster.uidOf(name)] = true
		w.did("another machine registers Node "+name, w.NodeRegistered(w.t.Context(), name))
	}
}

func (w environmentSteps) deleteNode() { w.removeNode(w.anyName()) }

func (w environmentSteps) removeNode(name string) {
	delete(w.cluster.nodes, name)
	w.did("Node "+name+" is deleted", w.NodeDeleted(w.t.Context(), name))
}

func (w environmentSteps) wait() {
	// No sum of these is a value of maxOffline, so the time that the test itself takes decides nothing.
	d := oneOf(w.Rand, 7*time.Minute, 67*time.Minute, 301*time.Minute) + 13*time.Second
	w.Advance(d)
	w.did(fmt.Sprint(d, " pass"), w.Sweep(w.t.Context()))
}

func (w environmentSteps) backUpOrRestore() {
	if w.restore != nil && w.chance(2) {
		w.restore()
		return
	}
	restoreStore, saved, savedAt := w.backUp(), w.clone(), w.Now()
	w.did("back up", nil)
	w.restore = func() {
		restoreStore()
		w.did("restore", nil)
		w.seen("restore")
		w.record, w.before = saved.clone(), w.membersByName()
		for _, m := range w.machines {
			w.forgetSyncs(m.Key)
		}
		for id := range w.members {
			w.update(id, func(facts *memberFacts) {
				facts.offlineAtBackup = max(facts.offlineAtBackup, savedAt.Sub(facts.lastContact))
				facts.lastContact = w.Now()
			})
		}
		// muster may not have seen a member's Node before the backup, and then accepts any Node of that name.
		for name, m := range w.before {
			if m.State == api.StateActive && m.Role != api.RoleCluster {
				delete(w.foreignNodes, w.cluster.uidOf(name))
			}
		}
		clear(w.controlPlaneNodes)
	}
}
