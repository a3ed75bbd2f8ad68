// Package evidence defines how a machine proves its identity when it joins.
//
// Each kind of evidence is a sub-package with two halves: a [Prover] that runs in the agent, and a [Verifier] that runs
// in the server. The kinds are token, oidc, kubelet, tpm, aws and x509 (package devicecert). Package kinds lists them.
// Three sub-packages are not kinds: rule evaluates CEL expressions over claims, platform fetches JWTs for oidc, and
// callback checks that a machine is at the address that its evidence names. Package crl checks device certificates
// against revocation lists.
//
// # One join
//
//  1. The agent sends a join request without a proof. The verifier returns a challenge ([Ask]).
//  2. The prover answers the challenge with a proof, and the agent sends the request again.
//  3. The verifier returns another challenge, an error, or a [Machine]: a subject and its claims.
//
// A verifier decides only whether the evidence is genuine and matches the grant's evidence settings. Package grant then
// applies the grant's rules to the claims, and package roster decides the join.
//
// # Adding a kind of evidence
//
// Every kind needs these changes:
//
//  1. In api/evidence.go, add an [api.EvidenceKind] constant, a type for the kind's settings, a field of that type in
//     [api.EvidenceSpec], and a line in [api.EvidenceSpec.Kinds]. The field's name in lower case must be the kind's
//     name. Then run `make schema`, which updates deploy/grant.schema.json.
//  2. Write a sub-package with the functions NewProver and NewVerifier. Package devicecert is a good model.
//  3. Add an entry to the table in kinds/kinds.go.
//  4. Add an entry to the table of setups in kinds/conformance_test.go, and a fuzz test to kinds/fuzz_test.go.
//     TestEveryKindConforms fails until the entry exists.
//  5. Describe the kind in docs/reference/evidence.md, and its challenge and proof in docs/reference/protocol.md.
//
// Some kinds need more:
//
//   - If the prover needs a flag, add a field to [Sources]. In internal/cli/agent_evidence.go, register the flag and
//     add the kind to the method that tells whether the flags are enough. Add the flag to docs/reference/agent.md and
//     docs/reference/commands.md.
//   - If a grant can choose the subject with a CEL rule, add a case to [api.EvidenceSpec.SubjectRule], and call
//     [SubjectBy] in the verifier.
//   - If the evidence attests IP addresses, set [Machine.Addresses]. In package grant, add the kind to
//     attestsAddresses, and the claim that holds the addresses to builtInClaims.
//   - If the kind is unsafe without some other field of the grant, add a check to checkEvidenceKind in package grant.
//
// The roster, the server's routes and the agent's loop do not change.
//
// # What a kind must guarantee
//
//   - A proof admits only one member key. Bind the proof to [Question.KeyID], and also to [Question.Pin] if possible.
//     If the proof cannot be bound, set [Machine.Bearer], so that the first key to use the proof owns it.
//   - The verifier keeps no state between the requests of a join. Use [SealMemo] to remember a challenge.
//   - An unauthenticated client does not learn why its proof failed. Return [Forged] or [ForgedAudited] until the
//     proof is known to be genuine, and [Refuse] after that.
//   - If the grant's settings select the machines, such as by a list of CAs, the verifier implements [Rechecker].
//   - If the claims always have the same names, the verifier implements [FixedClaims].
package evidence
