package etcdrecord

import (
	"context"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/controlplane"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/kvproxy"
	"github.com/muster-k8s/muster/test/must"
)

const newToken = "the-token-from-now-on"

func (r *rig) rotate(from, to string) (Rotation, error) {
	return r.record.RotateToken(r.Context(), r.token(from), r.token(to))
}

func TestAtEachInstantTheOldOrTheNewTokenOpensTheRecord(t *testing.T) {
	eachLayout(t, func(r *rig) {
		files := generate(r.layout)
		// The command either tries again by itself, or ends at the fault and is run again.
		for _, interrupted := range lab.ByTier([]bool{true}, []bool{false, true}) {
			stop := make(chan context.CancelFunc, 1)
			r.eachFault(func(faulty Record) {
				must.Get(r.sync(rightToken, dirWith(r.T, files), ""))
				ctx, cancel := context.WithCancel(r.Context())
				defer cancel()
				stop <- cancel
				_, err := faulty.RotateToken(ctx, r.token(rightToken), r.token(newToken))
				struck := len(stop) == 0
				if !struck {
					<-stop
				}
				must.Equal(r, "failed", err != nil, interrupted && struck)
				if err != nil {
					must.Get(r.rotate(rightToken, newToken))
				}
				must.Equal(r, "changed by one more run", must.Get(r.rotate(rightToken, newToken)).Changed, false)
				must.Equal(r, "keys", len(r.entries()), 1)
				sameFiles(r.T, r.fetch(newToken), files)
				_, err = r.sync(rightToken, r.newDir(), "")
				must.Fail(r, err, api.CodeInvalid, "the token is wrong")
			}, func() {
				if r.contents(rightToken) == nil && r.contents(newToken) == nil {
					r.Error("neither token opens the record")
				}
				cancel := <-stop
				if interrupted {
					cancel()
				}
			})
		}
	})
}

func TestRotationRefusesWhatItCannotDo(t *testing.T) {
	eachLayout(t, func(r *rig) {
		refused := func(from, to, says string) {
			r.unchanged(r.newDir(), func() {
				_, err := r.rotate(from, to)
				must.Fail(r, err, api.CodeInvalid, says)
			})
		}
		refused(rightToken, newToken, "no record")
		r.fetch(rightToken)
		refused(otherToken, newToken, "the token is wrong")
		refused(rightToken, rightToken, "the same")
	})
}

func TestFileUploadedDuringARotationIsKept(t *testing.T) {
	eachLayout(t, func(r *rig) {
		paths := r.layout.Paths()
		files := r.fetch(rightToken).With(Bundle{paths[len(paths)-1]: []byte("later")})
		from, to := r.token(rightToken), r.token(newToken)
		hold, wait := r.held(kvproxy.Any, func(record Record) error {
			_, err := record.RotateToken(r.Context(), from, to)
			return err
		})
		must.Get(r.sync(rightToken, dirWith(r.T, files), ""))
		hold.Release()
		must.Do(wait())
		must.Equal(r, "keys", len(r.entries()), 1)
		sameFiles(r.T, r.fetch(newToken), files)
	})
}

func TestRotationKeepsBothOfTwoRecordsThatDiffer(t *testing.T) {
	r := newRig(t, controlplane.K3s)
	r.plant(rightToken, plaintext)
	r.plant(newToken, `{"ServerCA":"eA=="}`)
	r.unchanged(r.newDir(), func() {
		_, err := r.rotate(rightToken, newToken)
		must.Fail(t, err, api.CodeInvalid, "differ in ServerCA")
	})
}

func TestK3sPasswordFileFollowsTheToken(t *testing.T) {
	r := newRig(t, controlplane.K3s)
	passwd := func(password string) Bundle {
		content := password + ",node,node,k3s:agent\n" + password + ",server,server,k3s:server\n"
		return Bundle{controlplane.K3sPasswdPath: []byte(content)}
	}
	dir := dirWith(t, passwd(rightToken))
	must.Get(r.sync(fullToken, dir, ""))
	want := filesIn(dir).With(passwd(newToken))
	must.Get(r.rotate(fullToken, newToken))
	sameFiles(t, r.fetch(newToken), want)

	sameFiles(t, filesIn(must.Get(r.sync(newToken, dir, "")).Backups[0]), passwd(rightToken))
	sameFiles(t, must.Get(r.layout.Read(dir)), want)

	ownAgentPassword := "own,node,node,k3s:agent\n" + newToken + ",server,server,k3s:server\n"
	_, err := r.sync(newToken, dirWith(t, Bundle{controlplane.K3sPasswdPath: []byte(ownAgentPassword)}), "")
	must.Fail(t, err, api.CodeInvalid, controlplane.K3sPasswdPath)
}
