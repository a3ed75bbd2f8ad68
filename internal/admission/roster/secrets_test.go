package roster_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func putSecret(t *testing.T, f *rostertest.Fixture, member, grant, key, value string) error {
	request := api.SecretRequest{Member: member, Grant: grant, Key: key, Value: []byte(value)}
	return errOf(f.PutSecret(t.Context(), rostertest.Admin, request))
}

func secretsOf(m *rostertest.Machine) string {
	return fmt.Sprintf("%s", must.Get(m.Sync()).Secrets.Values)
}

func storedSecrets(t *testing.T, f *rostertest.Fixture) int {
	return len(must.Get(f.Store.List(t.Context(), "secret", "", 1000)))
}

func TestMemberGetsItsOwnSecretsOverItsGrantsAndNoOthers(t *testing.T) {
	f := rostertest.New(t)
	f.SetGrant("g", lab.Token)
	f.SetGrant("other", lab.Token)
	a, b, c := f.Joined("g", "a"), f.Joined("g", "b"), f.Joined("other", "c")
	must.Do(putSecret(t, f, "", "g", "k", "shared"))
	must.Do(putSecret(t, f, "a", "", "k", "own"))
	must.Equal(t, "secrets", secretsOf(a)+secretsOf(b)+secretsOf(c), "map[k:own]map[k:shared]map[]")

	request := a.Next()
	request.Secrets = api.Secrets{"k": []byte("own")}.Digest()
	delivery := must.Get(a.Send(request)).Secrets
	must.Equal(t, "delivery to a member that has them", fmt.Sprint(delivery), fmt.Sprint(api.Delivery{Unchanged: true}))
	must.Get(f.DeleteSecret(t.Context(), rostertest.Admin, api.SecretRequest{Member: "a", Key: "k"}))
	must.Equal(t, "after a deletion", secretsOf(a), "map[k:shared]")
}

func TestValueIsGeneratedOnceForEachMemberThatHasNone(t *testing.T) {
	f := rostertest.New(t)
	f.SetGrant("g", lab.Token, "secrets: {generate: [k]}")
	invitation := must.Get(f.Invite(t.Context(), rostertest.Admin, api.InviteRequest{Name: "c", Grant: "g"}))
	must.Do(putSecret(t, f, "c", "", "k", "waiting"))
	again := api.InviteRequest{Name: "c", Grant: invitation.Record.Grant}
	invitation = must.Get(f.Invite(t.Context(), rostertest.Admin, again))
	a, b, c := f.Joined("g", "a"), f.Joined("g", "b"), f.Machine("c")
	must.Get(c.Join("g", rostertest.Token(invitation.Token)))

	first := secretsOf(a)
	f.Restart()
	must.Equal(t, "again", secretsOf(a), first)
	must.Equal(t, "its own, of 64 digits", first != secretsOf(b) && len(first) == len("map[k:]")+64, true)
	must.Equal(t, "the invited one's", secretsOf(c), "map[k:waiting]")
}

func TestLaterMemberOfANameHasNoneOfItsSecrets(t *testing.T) {
	removal, largest := api.RemovalRequest{Name: "a"}, api.MaxSecretBytes
	if testing.Short() {
		largest = 1 << 10 // the full size takes over a minute under the race detector
	}
	for how, remove := range map[string]func(*rostertest.Fixture){
		"forgotten": func(f *rostertest.Fixture) { must.Get(f.Forget(t.Context(), rostertest.Admin, removal)) },
		"revoked": func(f *rostertest.Fixture) {
			must.Get(f.Revoke(t.Context(), rostertest.Admin, removal))
			must.Equal(t, "records", storedSecrets(t, f), 0)
			must.Fail(t, putSecret(t, f, "a", "", "k", "v"), api.CodeRevoked)
			must.Get(f.Forget(t.Context(), rostertest.Admin, removal))
		},
		"replaced": func(*rostertest.Fixture) {},
	} {
		f := rostertest.New(t)
		f.SetGrant("g", lab.Token)
		f.Joined("g", "a")
		// The secrets are as many and as large as allowed, because one transaction must delete them all.
		for i := range api.MaxSecrets {
			must.Do(putSecret(t, f, "a", "", fmt.Sprint("k", i), strings.Repeat("v", largest>>(i/8))))
		}
		must.Fail(t, putSecret(t, f, "a", "", "more", ""), api.CodeTooLarge, "the limit is 64")
		remove(f)
		next := f.Machine("a")
		replacement := api.InviteRequest{Name: "a", Grant: "g", Replace: true}
		invitation := must.Get(f.Invite(t.Context(), rostertest.Admin, replacement))
		must.Get(next.Join("g", rostertest.Token(invitation.Token)))
		must.Equal(t, how, secretsOf(next), "map[]")
		must.Equal(t, "records", storedSecrets(t, f), 0)
	}
}

func TestDeletingAGrantDeletesItsSecrets(t *testing.T) {
	f := rostertest.New(t)
	f.SetGrant("g", lab.Token)
	must.Do(putSecret(t, f, "", "g", "k", "v"))
	must.Do(f.DeleteGrant(t.Context(), rostertest.Admin, "g"))
	must.Equal(t, "records", storedSecrets(t, f), 0)
}

func TestBadSecretsAreRefused(t *testing.T) {
	f := rostertest.New(t)
	f.SetGrant("g", lab.Token)
	for _, key := range []string{
		"", "../x", "a/b", ".", "..", ".hidden", "-f", "a b", "a\n", `a"`, "a*", strings.Repeat("k", 129),
	} {
		must.Fail(t, putSecret(t, f, "", "g", key, "v"), api.CodeInvalid, "key is not valid")
	}
	must.Fail(t, putSecret(t, f, "", "g", "k", string(bytes.Repeat([]byte{0}, api.MaxSecretBytes+1))), api.CodeTooLarge)
	must.Fail(t, putSecret(t, f, "a", "g", "k", "v"), api.CodeInvalid)
	must.Fail(t, putSecret(t, f, "a", "", "k", "v"), api.CodeNotFound)
	must.Equal(t, "records", storedSecrets(t, f), 0)
}

func TestSecretForOneMachineDoesNotGoToAnotherOfItsName(t *testing.T) {
	f := rostertest.New(t)
	f.SetGrant("g", lab.Token)
	f.SetGrant("other", lab.Token)
	invite := func(grant string) string {
		request := api.InviteRequest{Name: "a", Grant: grant, Replace: true}
		return must.Get(f.Invite(t.Context(), rostertest.Admin, request)).Token
	}
	invite("g")
	must.Do(putSecret(t, f, "a", "", "k", "for the first"))
	second := f.Machine("a")
	must.Get(second.Join("other", rostertest.Token(invite("other"))))
	must.Equal(t, "the second's", secretsOf(second), "map[]")

	invite("g")
	must.Fail(t, putSecret(t, f, "a", "", "k", "for the third"), api.CodeInUse, "invited to replace")
}
