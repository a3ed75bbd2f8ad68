package condition

import (
	"fmt"

	"github.com/muster-k8s/muster/api"
)

// UnlockFix says what to do about a locked member.
func UnlockFix(name string) string {
	return fmt.Sprintf("decide which machine is the right one, and run `muster approve %s --fingerprint FINGERPRINT` "+
		"with the fingerprint that its agent shows, or else run `muster revoke %[1]s`", name)
}

// ApprovalFix says what to do about a pending member. Denying a member that has been active revokes it.
func ApprovalFix(name string, hasBeenActive bool) string {
	if hasBeenActive {
		return fmt.Sprintf("check the machine, and run `muster approve %s`, or `muster deny %[1]s` to revoke it", name)
	}
	return fmt.Sprintf("check the machine, and run `muster approve %s` or `muster deny %[1]s`", name)
}

// StartFix says what to do about a member whose agent is not connected.
func StartFix(name string) string {
	return "start or run the agent on the machine, or run `muster forget " + name + "` if the machine no longer exists"
}

// ProblemFix says what to do about one of a member's problems.
func ProblemFix(check api.HealthCheck) string {
	switch check {
	case api.HealthKubelet:
		return "on the machine, read `journalctl -u kubelet` and run `muster doctor`"
	case api.HealthKubeletConfig:
		return "correct the kubelet's settings in the cluster, in the grant or on the machine, " +
			"and check `muster rollout status`"
	case api.HealthOnChange:
		return "correct the `--on-change` command on the machine, and the agent runs it again"
	case api.HealthFiles:
		return "on the machine, check the disk's free space and the file's permissions, and run `muster doctor`"
	case api.HealthKeyRotation:
		return "on the machine, run `muster doctor`, and check that the agent can create and save a new key"
	case api.HealthBoot:
		return "boot the machine as before, or add its boot to the grant's `when` if you expect the change; " +
			"if it has not proved its boot, check that its agent runs and is up to date, and read the agent's log"
	case api.HealthListen:
		return "on the machine, free the address, or change the agent's `--forward` or `--metrics-listen`"
	}
	return "run `muster doctor` on the machine"
}

// renewalFix says what to do about a member that has not renewed a certificate.
func renewalFix(m *api.Member) string {
	switch {
	case m.State == api.StateLocked:
		return UnlockFix(m.Name)
	case m.State == api.StatePending:
		return ApprovalFix(m.Name, true) // It has a certificate, so it has been active.
	case !m.Connected:
		return StartFix(m.Name)
	}
	return "run `muster agent status` on the machine to see what the agent is waiting for"
}
