// Package agent is the loop that runs on every member. The agent joins once, and then syncs whenever a certificate is
// due for renewal or the server asks for a sync.
//
// The same loop serves a machine and a whole cluster, because the caller of [Run] passes in the three things that
// differ: where the state is saved ([StateStore]), where the member key is kept ([Keys]), and where the certificates
// and secrets are written ([Output]). For a machine, these come from the packages state and output. For a cluster, they
// come from package spoke.
//
// # One pass of the loop
//
//  1. Join, unless the server already knows the member key (join.go).
//  2. Sync until the output holds every certificate in the plan (sync.go, sync_response.go, files.go).
//  3. Open the tunnel's listeners, read secrets from Vault, and fetch the control-plane bundle, if the plan asks for
//     them (agent.go, secrets.go, controlplane.go).
//  4. Signal that the agent is ready, and keep a link open to each server (progress.go, links.go).
//  5. Run the hooks for the files that have changed (hooks.go), restart the kubelet in this node's turn
//     (kubelet_restart.go, kubelet_trial.go), and confirm the changes to the server.
//  6. Sleep until something is due (renewal.go, schedule.go). Meanwhile, check the kubelet and report problems to the
//     server (health.go).
//
// Each step belongs to a small type that owns the state of that step, and newAgent connects those types. Only the links
// and the slow part of a step, such as a hook, have goroutines of their own (background.go). Everything else runs on
// the goroutine that called [Run], and so needs no lock.
//
// # Guarantees
//
// The agent saves a key before it uses the key, and saves a sync request before it sends the request. It repeats a
// saved request unchanged until the server answers. So the agent may be killed at any instant, and the server can still
// tell a retry from a second machine that runs on a copy of the state.
//
// An agent whose state was saved on another machine stops before it contacts the server (clone.go).
//
// The agent saves a new pin before it confirms the pin, and never trusts a retired root again (pins.go).
//
// The agent checks every name, certificate and secret from the server before it writes a file. It schedules renewals by
// the server's clock, because the machine's clock may be wrong. No hook, secret or other optional output delays a
// renewal, whether it fails or hangs.
//
// # Adding a kind of output
//
// A kind of output is a value of a grant's spec.output, such as kubelet or k3s. Nothing in this package changes for a
// new kind. It is one new file in package output, and one line in the table in output/kinds.go. The comment of that
// package lists the steps, including those that let a grant name the kind.
//
// To write to something other than files, implement [Output], as package spoke does for Kubernetes Secrets.
package agent
