// Package kubeadm makes the API server of a kubeadm control-plane machine use muster's webhook and egress socket. It is
// the logic of `muster kube setup --apply`.
//
// [NewPlan] reads the machine and the cluster, and changes nothing. [Plan.Apply] then takes these steps:
//
//  1. It saves the original content of each file that will change in a journal.
//  2. It registers the API server's webhook key with the muster server.
//  3. It writes the files of a [kube.Setup], and then the API server's static pod manifest. The kubelet restarts the
//     API server.
//  4. It waits until a new API server process on this machine is ready, and has passed on an answer from the webhook.
//  5. It removes the journal, and updates ConfigMap kubeadm-config, from which kubeadm generates later manifests.
//
// The ConfigMap comes last, because it cannot be changed while the API server is down. If the API server does not
// return, a rollback therefore only has to restore local files. If the process is killed, the next run reads the
// originals from the journal, so it can still finish the change or roll it back.
//
// The manifest and the ConfigMap are edited as YAML trees, which keeps comments, the order of keys and unknown fields.
// The kubelet runs every file in the manifests directory unless its name starts with a dot. So the journal is outside
// that directory, and the manifest is replaced with package atomicfile, whose temporary files start with a dot.
package kubeadm
