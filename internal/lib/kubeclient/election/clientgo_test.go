package election

import (
	"context"
	"testing"
	"time"

	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/muster-k8s/muster/internal/lib/kubeclient"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// Earlier versions of muster use client-go's election, and they meet this version during a rolling update.
func TestLeadPassesToAndFromAReplicaThatUsesClientGo(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	cluster := lab.NewCluster(t)
	cluster.StartAPIServer(t)
	config := must.Get(clientcmd.BuildConfigFromFlags("", cluster.Kubeconfig))
	ctx, cancel := context.WithTimeout(t.Context(), lab.Timeout)
	defer cancel()

	leadersSeenByOld := make(chan string, 10)
	awaitOldSees := func(leader string) {
		for {
			select {
			case seen := <-leadersSeenByOld:
				if seen == leader {
					return
				}
			case <-ctx.Done():
				t.Fatalf("the old replica never saw %s as the leader", leader)
			}
		}
	}
	oldConfig := leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  meta.ObjectMeta{Namespace: meta.NamespaceSystem, Name: "leader"},
			Client:     must.Get(coordinationv1.NewForConfig(config)),
			LockConfig: resourcelock.ResourceLockConfig{Identity: "old"},
		},
		LeaseDuration:   time.Hour, // Only a release can end its term within this test.
		RenewDeadline:   time.Minute,
		RetryPeriod:     200 * time.Millisecond,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) {},
			OnStoppedLeading: func() {},
			OnNewLeader:      func(leader string) { leadersSeenByOld <- leader },
		},
	}
	firstTerm, endFirstTerm := context.WithCancel(ctx)
	defer endFirstTerm()
	firstTermEnded := make(chan struct{})
	go func() {
		defer close(firstTermEnded)
		leaderelection.RunOrDie(firstTerm, oldConfig)
	}()
	awaitOldSees("old")

	reported := ""
	candidate := Candidate{
		Leases:    must.Get(kubeclient.New(config)).Leases(meta.NamespaceSystem),
		LeaseName: "leader",
		Identity:  "new",
		OnOtherLeader: func(leader string) {
			reported = leader
			endFirstTerm()
			<-firstTermEnded
		},
	}
	must.Get(candidate.Lead(ctx, func(context.Context) error {
		must.Equal(t, "the leader that the new replica waited for", reported, "old")
		go leaderelection.RunOrDie(ctx, oldConfig)
		awaitOldSees("new")
		return nil
	}))
	awaitOldSees("old")
}
