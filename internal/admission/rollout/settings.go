package rollout

import (
	"bytes"
	"context"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/catalog"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/lib/kubeletconfig"
	"github.com/muster-k8s/muster/internal/storage/ledger"
)

// Settings are the kubelet's settings for the members of one grant.
type Settings struct {
	// Released are the values that every member may use, and Current are those that the administrator has written.
	Released, Current api.KubeletSettings

	grant string
	// saveConfig and savePatch are set for the released values that are not in the store yet.
	saveConfig, savePatch bool
}

// Settings returns the settings for the members of a grant. A value that no member could test counts as released. The
// cluster must have been read.
func (c *Coordinator) Settings(tx *ledger.Tx, g *catalog.Grant) Settings {
	s := c.storedSettings(tx, g)
	if s.Next() == nil {
		return s
	}
	if state := loadState(tx); state.Pause != nil || c.stoppedBy(tx, state) != nil || c.isCurrent(tx, state.Canary) {
		return s
	}

	current := s.Current.Revision(false)
	couldTestConfig := func(n Node) bool { return n.canTest() && n.lacksConfig(current) }
	couldTestPatch := func(n Node) bool { return n.canTest() && n.lacksPatch(g.Name, current) }

	if s.configIsNew() && !c.anyNode(couldTestConfig) && isWellFormed(s.Current.Config) {
		s.releaseConfig()
	}
	if s.patchIsNew() && !c.anyNode(couldTestPatch) {
		s.releasePatch()
	}
	return s
}

// isWellFormed reports whether an agent can build on a configuration. If none can, no machine could join with it.
func isWellFormed(config string) bool {
	_, err := kubeletconfig.Parse(config)
	return err == nil
}

func (c *Coordinator) storedSettings(tx *ledger.Tx, g *catalog.Grant) Settings {
	s := Settings{grant: g.Name}
	s.Current.Patch = g.Spec.Kubelet
	s.Released.Patch = g.ReleasedKubelet
	if c.config.ClusterConfig == nil {
		return s
	}

	s.Current.Config, _ = c.config.ClusterConfig()
	if released := records.ReleasedKubeletConfig.Get(tx, records.Only); released != nil {
		s.Released.Config = *released
	} else {
		s.releaseConfig() // There is no earlier value to give to members instead.
	}
	return s
}

// Next returns the current settings if they are not released yet, and otherwise nil.
func (s *Settings) Next() *api.KubeletSettings {
	if s.configIsNew() || s.patchIsNew() {
		return new(s.Current)
	}
	return nil
}

func (s *Settings) configIsNew() bool { return s.Current.Config != s.Released.Config }

func (s *Settings) patchIsNew() bool { return !bytes.Equal(s.Current.Patch, s.Released.Patch) }

func (s *Settings) releaseConfig() {
	s.Released.Config = s.Current.Config
	s.saveConfig = true
}

func (s *Settings) releasePatch() {
	s.Released.Patch = s.Current.Patch
	s.savePatch = true
}

// Save stores the values that have just been released. It must be the transaction's last use of the grant, because the
// catalog must not compile a record that is not committed.
func (s *Settings) Save(tx *ledger.Tx) {
	if s.saveConfig {
		records.ReleasedKubeletConfig.Put(tx, records.Only, &s.Released.Config)
	}
	if !s.savePatch {
		return
	}
	if g := records.Grants.Get(tx, s.grant); g != nil {
		g.ReleasedKubelet = s.Released.Patch
		records.Grants.Put(tx, s.grant, g)
	}
}

// Follow calls changed whenever the cluster's configuration is released or the rollout is resumed, until ctx ends.
// Agents should then sync. The release of a patch changes its grant, which the caller follows anyway.
func (c *Coordinator) Follow(ctx context.Context, changed func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		c.followReleases(ctx, changed)
	}()
	c.followResumes(ctx, changed)
	<-done
}

func (c *Coordinator) followReleases(ctx context.Context, changed func()) {
	existed := false
	records.ReleasedKubeletConfig.Follow(ctx, c.config.Ledger, ledger.Follower[string]{
		Changed: func(string, *string) {
			// The first value is the one that the members already have.
			if existed {
				changed()
			}
			existed = true
		},
	})
}

func (c *Coordinator) followResumes(ctx context.Context, changed func()) {
	wasHeld := false
	records.Rollouts.Follow(ctx, c.config.Ledger, ledger.Follower[records.Rollout]{
		Changed: func(_ string, state *records.Rollout) {
			isHeld := state != nil && (state.Pause != nil || state.Failure != nil || state.Canary != nil)
			if wasHeld && !isHeld {
				changed()
			}
			wasHeld = isHeld
		},
	})
}
