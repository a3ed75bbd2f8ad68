// Package spoke runs the agent for a whole cluster. A spoke is a cluster that joins another cluster, the hub.
//
// The loop is the same as on a machine. This package supplies the parts that differ, and keeps all of its data in one
// namespace of the spoke:
//
//	Secret muster-agent     the agent's state, including the member key (state.go)
//	Secret hub-kubeconfig   the credentials with which the spoke's controllers call the hub (output.go)
//	Secret hub-secrets      the member's secrets, if it has any (output.go)
//	Lease muster-agent      elects the replica that runs the agent (election.go)
//
// [Spoke.Run] checks the agent's permissions, waits to be elected, and then runs a session (session.go). A session
// reads the Secrets once, runs the agent on them, and renews a Lease on the hub to show that the cluster is available
// (heartbeat.go).
//
// # Why two replicas never look like a copied member
//
// The server locks a member if it sees two different histories of syncs. The election alone cannot prevent that,
// because a replica that was paused may still believe that it is the leader. So every write of a Secret is conditional
// on the data that the session last saw (secret.go), and the agent saves each sync request before it sends the request.
// A replica with outdated state therefore fails to save, and sends nothing. Its session ends, and the next session
// reads the Secrets again.
package spoke
