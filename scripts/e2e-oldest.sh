#!/usr/bin/env bash
# Runs the core end-to-end tests that depend most on Kubernetes against the oldest version that muster supports. That
# version gets its own directory in $LAB_TOOLS. The arguments are passed to `go test`.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/install.sh

version=1.32.3
tests=(
	# Joining, signing and installing.
	TestAPIServerTakesTheNodeForThatNodeAloneUnderEachWayOfSigning
	TestWhatTheClusterHasIsNotGivenToAMember
	TestInstallTakesABareMachineToReadyAndUninstallLeavesItWorking
	TestServersAccountHasNoMoreRightsThanItNeeds
	# Adopting.
	TestNodeIsAdoptedRenewedAndReleasedWithoutItsPodRestarting
	TestOnlyCAsThatTheClusterTrustsForClientsAdopt
	# Revoking. The webhook depends on the API server to say which certificate was used.
	TestStolenNodeIsRefusedWhileItsNeighbourWorksOn
	TestCertificateThatANodeGotForItselfIsRefused
	TestKubeadmTakesTheConfigurationThatKubeSetupPrints
	TestKubeSetupApplyEnablesRevocation
	# Links, tokens and the hub.
	TestTwoNodesWithOnePrivateAddressWorkBehindTheirNATs
	TestWebhookAndEgressTellNodesFromOtherMembers
	TestPodJoinsWithATokenFromTheTokenRequestAPI
	TestK3sNodeGetsATokenOfItsOwnThatTheAPIServerTakes
	TestSpokes
)

# `go test -run` would silently ignore a test that has been renamed.
for test in "${tests[@]}"; do
	if ! grep -q "^func $test(" test/e2e/*_test.go; then
		echo "$0: test/e2e has no $test. Update the list in this script." >&2
		exit 1
	fi
done

prefix=$tools/kubernetes-$version
install_conda "$prefix" kubernetes-{server,node,client}=$version
if [[ ! -e $prefix/.packages ]]; then
	echo "SKIPPED: the tests against Kubernetes $version, because that version is not installed" >&2
	[[ ${CI-} != true ]]
	exit
fi

# The lab looks in $LAB_TOOLS first. It finds the programs that are not part of Kubernetes through $PATH.
export LAB_TOOLS=$prefix PATH=$tools/bin:$PATH
"$prefix/bin/kube-apiserver" --version
pattern=$(IFS='|' && echo "^(${tests[*]})\$")
exec go run ./test/gotest -vet=off -count=1 -timeout 30m -run "$pattern" "$@" ./test/e2e
