# The .deb and the .rpm. tools/dist sets the variables; paths start at the repository's root.
name: muster
arch: ${ARCH}
version: ${VERSION}
release: "1"
section: admin
maintainer: The muster authors
homepage: https://github.com/muster-k8s/muster
license: Apache-2.0
description: |
  Admits machines to Kubernetes without a shared secret
  One static binary is the server, the agent and the admin tool.
# For keys in a PKCS #11 token.
suggests: [p11-kit]
rpm:
  buildhost: localhost
scripts:
  postinstall: deploy/package/postinstall.sh
  preremove: deploy/package/preremove.sh
  postremove: deploy/package/postremove.sh
contents:
  - {src: "${BINARY}", dst: /usr/bin/muster, expand: true, file_info: {mode: 0755}}
  # The units that `muster server install` and `muster agent install` write have the
  # same names, in /etc. So they take the place of these, and two never run at once.
  - {src: deploy/package/*.service, dst: /usr/lib/systemd/system/, file_info: {mode: 0644}}
  - {dst: /etc/muster, type: dir, file_info: {mode: 0700}}
  - {src: deploy/package/server.yaml, dst: /etc/muster/server.yaml, type: config|noreplace, file_info: {mode: 0600}}
  - {src: deploy/package/agent.yaml, dst: /etc/muster/agent.yaml, type: config|noreplace, file_info: {mode: 0600}}
  - {src: deploy/grant.schema.json, dst: /usr/share/muster/grant.schema.json, file_info: {mode: 0644}}
  - {src: examples/*.yaml, dst: /usr/share/muster/examples/, file_info: {mode: 0644}}
  - {src: LICENSE, dst: /usr/share/doc/muster/copyright, packager: deb, file_info: {mode: 0644}}
  - {src: LICENSE, dst: /usr/share/licenses/muster/LICENSE, type: license, packager: rpm, file_info: {mode: 0644}}
