package rotation

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// scanMembers yields every member. A record that is not authentic may belong to a member that the step would break, so
// only a forced step skips such a record.
func (s *step) scanMembers(tx *ledger.Tx) iter.Seq2[string, *records.Member] {
	if s.request.Force {
		return records.Members.Scan(tx, "")
	}
	return records.Members.ScanAll(tx)
}

// checkMembers looks for members that the step would break.
func (s *step) checkMembers(tx *ledger.Tx) error {
	check := s.rotator.newMemberCheck(s.before, s.request.Step, s.keypair.ID())

	var unready []unreadyMachine
	for _, m := range s.scanMembers(tx) {
		v, err := check.judge(tx, m)
		if err != nil {
			return err
		}
		if v.trustsKeyset {
			s.members++
		}
		unready = append(unready, v.unready...)
	}

	if s.isRoot() {
		s.reportMembersPins(unready)
		s.warnAboutTickets(tx)
	} else {
		s.reportMembers(unready)
	}
	return nil
}

func (s *step) reportMembers(unready []unreadyMachine) {
	var blocking, offline, inactive []string
	for _, machine := range unready {
		switch {
		case machine.warnOnly:
			inactive = append(inactive, machine.Name)
		case s.ignoresAsOffline(machine.Holder):
			offline = append(offline, machine.Name)
		default:
			blocking = append(blocking, machine.Name)
		}
	}

	if len(blocking) > 0 {
		problem := "certificates from this keypair are still in use on"
		if s.request.Step == api.RotatePromote {
			problem = "the new bundle is not confirmed by"
		}
		count := display.Count(len(blocking), "member")
		s.blockers = append(s.blockers, fmt.Sprintf("%s %s: %s", problem, count, display.ShortList(blocking)))
	}
	if len(inactive) > 0 {
		s.warnings = append(s.warnings,
			"members that are locked or pending get the new bundle only once approved: "+display.ShortList(inactive))
	}
	if len(offline) > 0 {
		s.warnings = append(s.warnings,
			"skipping members that are offline, which recover when they are back: "+display.ShortList(offline))
	}
}

// ignoresAsOffline reports whether the request's IgnoreOffline applies to a client.
func (s *step) ignoresAsOffline(holder Holder) bool {
	limit := time.Duration(s.request.IgnoreOffline)
	return limit > 0 && !holder.LastSeen.IsZero() && s.rotator.config.Now().Sub(holder.LastSeen) >= limit
}

// checkCluster tries what a node will do after the step: connect to the API server with a new certificate, and trust
// only the new bundle.
func (s *step) checkCluster(ctx context.Context, actor string) {
	if s.request.Name != api.KeysetKubernetes || s.request.Step == api.RotateStage {
		return
	}
	prober := s.rotator.config.Prober
	if prober == nil {
		s.warnings = append(s.warnings, "without --kubeconfig, the server could not try the outcome on the API server")
		return
	}
	if s.skipsTrial {
		s.warnings = append(s.warnings, "the outcome was not tried on the API server, because that needs role admin")
		return
	}

	trial, err := s.rotator.issueTrial(ctx, actor, s.after, trialProfile())
	if err == nil {
		err = prober.Try(ctx, trial.Chain, trial.Key, trial.Bundle)
	}
	if err != nil {
		s.blockers = append(s.blockers, err.Error())
	}
}
