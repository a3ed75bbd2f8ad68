package console

import (
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/must"
)

func TestOnlyLoopbackIsListenedOn(t *testing.T) {
	for listen, want := range map[string]string{
		"127.0.0.1:0":    "127.0.0.1:0",
		"localhost:7444": "127.0.0.1:7444",
		"[::1]:7444":     "[::1]:7444",
	} {
		must.Equal(t, listen, must.Get(ParseLoopback(listen)).String(), want)
	}
	for _, listen := range []string{
		"0.0.0.0:7444", "[::]:7444", "192.0.2.1:7444", ":7444", "localhost.example:7444",
		"127.0.0.1", "127.0.0.1:70000", "",
	} {
		_, err := ParseLoopback(listen)
		must.Fail(t, err, api.CodeInvalid, "not a loopback address")
	}
}

func TestAddressWorksOnce(t *testing.T) {
	c := start(t, &fakeServer{})
	base, code, _ := strings.Cut(c.URL(""), "/#code=")
	must.Equal(t, "address", base, "http://"+c.listener.Addr().String())
	for _, wrong := range []string{`{}`, `{"code":"` + code[1:] + `"}`} {
		expect(t, request(c, "POST", "/session", wrong), http.StatusForbidden, "not the address")
	}
	expect(t, request(c, "POST", "/session", `{"code":"`+code+`"}`), http.StatusOK, c.session)
	expect(t, request(c, "POST", "/session", `{"code":"`+code+`"}`), http.StatusForbidden, "works only once")
}

func TestNothingIsReadOrDoneWithoutTheSession(t *testing.T) {
	s := &fakeServer{members: []api.Member{active("a", 0)}}
	c := start(t, s)
	for _, authorization := range []string{"", "Bearer ", "Bearer " + c.code} {
		for _, r := range []*http.Request{
			request(c, "GET", "/api/members", ""),
			request(c, "POST", "/api/revoke", `{"name":"a"}`),
		} {
			r.Header.Set("Authorization", authorization)
			expect(t, r, http.StatusForbidden, "no session")
		}
	}
	must.Equal(t, "actions", s.recordedActions(), "")
}

func TestOtherHostsAreRefused(t *testing.T) {
	c := start(t, &fakeServer{})
	ask[summary](t, c, "/api/summary")
	_, port, _ := net.SplitHostPort(c.listener.Addr().String())
	for host, status := range map[string]int{
		"127.0.0.1:" + port:         http.StatusOK,
		"localhost:" + port:         http.StatusOK,
		"site.example:" + port:      http.StatusForbidden,
		"localhost.example:" + port: http.StatusForbidden,
		"127.0.0.1":                 http.StatusForbidden,
	} {
		for _, path := range []string{"/", "/api/summary"} {
			r := request(c, "GET", path, "")
			r.Host = host
			r.Header.Set("Origin", "http://"+host)
			expect(t, r, status)
		}
	}
}

func TestOtherOriginsAreRefused(t *testing.T) {
	s := &fakeServer{}
	c := start(t, s)
	for _, origin := range []string{"http://site.example", "http://127.0.0.1:1", "null", ""} {
		requests := []*http.Request{
			request(c, "POST", "/api/revoke", `{"name":"a"}`),
			request(c, "POST", "/session", `{"code":"`+c.code+`"}`),
		}
		if origin != "" {
			requests = append(requests, request(c, "GET", "/api/summary", ""))
		}
		for _, r := range requests {
			r.Header.Set("Origin", origin)
			expect(t, r, http.StatusForbidden, "only from its own page")
		}
	}
	must.Equal(t, "actions", s.recordedActions(), "")
}

func TestPageMayLoadNothingFromElsewhere(t *testing.T) {
	response := must.Get(http.DefaultClient.Do(request(start(t, &fakeServer{}), "GET", "/", "")))
	defer response.Body.Close()
	policy := response.Header.Get("Content-Security-Policy")
	must.Contain(t, policy, "default-src 'none'", "script-src 'self';", "frame-ancestors 'none'")
}

func TestInvalidActionsNeverReachTheServer(t *testing.T) {
	s := &fakeServer{}
	c := start(t, s)
	expect(t, request(c, "POST", "/api/approve", `{"name":"a"}`), http.StatusBadRequest, "fingerprint")
	expect(t, request(c, "POST", "/api/deny", `{"name":"a"}`), http.StatusBadRequest, "fingerprint")
	expect(t, request(c, "POST", "/api/approve-all", `[{"name":"a"}]`), http.StatusOK, "needs the fingerprint")
	expect(t, request(c, "POST", "/api/revoke", `{"name":"a"}`), http.StatusBadRequest, "needs the ID")
	expect(t, request(c, "POST", "/api/withdraw", `{"name":"a"}`), http.StatusBadRequest, "needs the machine")
	const rivals = `[{"name":"a","fingerprint":"1"},{"name":"a","fingerprint":"2"}]`
	expect(t, request(c, "POST", "/api/approve-all", rivals), http.StatusBadRequest, "two of the selected keys")
	tooMany := "[" + strings.Repeat("{},", maxSelected) + "{}]"
	expect(t, request(c, "POST", "/api/deny-all", tooMany), http.StatusBadRequest, "the limit is 1000")
	const realStep = `{"name":"a","step":"retire","dryRun":false}`
	expect(t, request(c, "POST", "/api/rehearse", realStep), http.StatusBadRequest)
	tooLarge := `{"name":"` + strings.Repeat("a", maxRequestBytes) + `"}`
	expect(t, request(c, "POST", "/api/revoke", tooLarge), http.StatusBadRequest)
	expect(t, request(c, "GET", "/api/revoke", `{"name":"a"}`), http.StatusMethodNotAllowed)
	must.Equal(t, "actions", s.recordedActions(), "")
}
