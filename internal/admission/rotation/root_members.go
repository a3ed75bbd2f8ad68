package rotation

import "github.com/muster-k8s/muster/api"

// reportMembersPins reports the machines that do not trust the root that signs after the step.
func (s *step) reportMembersPins(unready []unreadyMachine) {
	report := func(o obstacle, problem, fix string) {
		group := Unready{Problem: problem, Fix: fix}
		for _, machine := range unready {
			if machine.obstacle == o {
				group.Holders = append(group.Holders, machine.Holder)
				group.WarnOnly = machine.warnOnly // It is the same for all machines with one obstacle.
			}
		}
		s.reportUnready(group)
	}

	problem := "these members have not confirmed the new pin"
	if s.request.Step == api.RotateAbort {
		problem = "these members trust only the staged pin"
	}
	report(unconfirmed, problem, "start or run their agents, and upgrade any agent of an earlier release")
	report(outdated, problem+", because their agents are too old to learn a pin", "upgrade muster on them")
	report(waiting, problem+", and cannot sync while they are locked or pending", "approve or deny them before retire")
}
