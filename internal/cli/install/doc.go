// Package install sets up muster's server, agent and relay as systemd services, and removes them again.
//
// Everything works on a [Root]: the machine itself, or a directory that is used in place of "/". In a directory where
// no systemd runs, such as an image that is being built, the files are written and no service is started.
//
// The main operations are:
//
//   - [Transaction.InstallServer] creates the server's data directory and its unit.
//   - [Root.CheckNode] reports what would stop a kubelet from working, before the machine joins.
//   - [Transaction.InstallAgent] writes the agent's unit, and a drop-in that starts the kubelet with the agent's files.
//   - [Root.SetUpKubelet] writes that drop-in for an agent that the package's unit has started.
//   - [Root.UninstallAgent] gives the kubelet the files that `kubeadm join` would have written, and then removes the
//     agent.
//   - [Root.PlanReset] decommissions a node.
//
// Each operation can be repeated. It writes only the files that differ, returns them as [Changes], and restarts only
// the services that they affect. A [Transaction] records how to undo each change, so that a failed installation leaves
// the machine as it was.
//
// A unit is also the record of a service's settings, which [Root.Installed] reads back. Its sandbox follows from those
// settings: see [Access].
//
// Units are readable by every user, so secrets (the ticket, a proxy's password, the server's kubeconfig) go into
// private files that the units refer to. Text from the user is quoted by the functions in unit.go, so that systemd
// never interprets it.
package install
