#!/bin/sh
# Makes the data of one format in a new directory, with the muster on the PATH.
# It needs root, etcd and etcdctl. In namespaces of its own, the paths and
# addresses are the defaults, and nothing of this machine gets into the data.
set -eu
if [ $$ != 1 ]; then
	mkdir "$1"
	exec unshare --uts --net --mount --pid --fork sh "$0" "$1"
fi
cd "$1"
ip link set lo up
mount -t tmpfs none /var/lib
echo 0123456789abcdef0123456789abcdef >/var/lib/machine-id
mount --bind /var/lib/machine-id /etc/machine-id
hostname active

muster server --listen 127.0.0.1:7443 --kube-server https://api.example:6443 &
server=$!
muster status --timeout 1m
muster ca create logs
muster apply -f - <<'END'
apiVersion: muster/v1
kind: Grant
metadata: {name: workers}
spec:
  evidence: {token: {}}
  networks: [10.0.0.0/16]
  maxMembers: 10
  secrets: {generate: [disk.key]}
  certificates:
    - kubelet
    - kubelet-server
    - {name: shipper, keyset: logs, commonName: "logs:{name}", ttl: 3d}
---
apiVersion: muster/v1
kind: Grant
metadata: {name: manual}
spec: {evidence: {token: {}}, approval: manual}
---
apiVersion: muster/v1
kind: Grant
metadata: {name: cloud}
spec:
  evidence: {oidc: {issuer: https://id.example, audience: muster}}
  when: claims.pool == "workers"
  memberName: claims.hostname
END
printf 'for every worker' | muster secret put --grant workers shared
muster agent --once --name active --ticket "$(muster ticket workers)"
printf 'for one worker' | muster secret put --member active own
muster agent --once
muster agent --once --name revoked --state-dir /var/lib/revoked --ticket "$(muster ticket workers)"
muster revoke revoked
muster agent --once --name pending --state-dir /var/lib/pending --ticket "$(muster ticket manual)" --timeout 1s || [ $? = 4 ]
muster invite invited --grant workers --ttl 30d >/dev/null
muster ticket workers --ttl 30d >ticket
muster admin add watcher --role viewer --out viewer.yaml
muster rotate data-key

mkdir printed
for what in grants members tickets keysets; do
	muster get $what -o json >printed/$what.json
done
muster admin list -o json >printed/admins.json
muster audit head >printed/head
muster backup --out backup
date -u +%Y-%m-%dT%H:%M:%SZ >made-at
kill $server
wait $server
cp -r /var/lib/muster/server /var/lib/muster/agent .

mkdir controlplane
echo the-token-of-this-cluster >controlplane/token
etcd --data-dir /var/lib/etcd 2>/dev/null &
muster controlplane sync --datastore http://127.0.0.1:2379 --token-file controlplane/token --layout kubeadm --dir /var/lib/pki
ETCDCTL_API=3 etcdctl get --print-value-only /muster-controlplane/kubeadm >controlplane/record
(cd /var/lib/pki && find . -type f | sort | xargs sha256sum) >controlplane/sums
