package admin

import (
	"context"
	"net/url"
	"strconv"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/records"
	"github.com/muster-k8s/muster/internal/server/httpapi"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

// The functions in this file turn plain Go functions into handlers, so that their packages need not know about HTTP.

// maxPageSize is how many items one answer to a listing holds.
const maxPageSize = 1000

// read adapts a function that takes no input.
func read[T any](f func(context.Context) (T, error)) httpapi.HandlerFunc {
	return httpapi.Reply(func(ctx context.Context, _ *httpapi.Call) (T, error) { return f(ctx) })
}

// list adapts a function that returns the page which the URL's query selects.
func list[T any](f func(context.Context, records.Page) (api.List[T], error)) httpapi.HandlerFunc {
	return httpapi.Reply(func(ctx context.Context, c *httpapi.Call) (api.List[T], error) {
		page, err := parsePage(c.URL.Query())
		if err != nil {
			return api.List[T]{}, err
		}
		return f(ctx, page)
	})
}

func parsePage(query url.Values) (records.Page, error) {
	page := records.Page{
		After: query.Get("after"),
		Limit: maxPageSize,
		Members: api.MemberFilter{
			Grant:          query.Get("grant"),
			State:          api.State(query.Get("state")),
			Unhealthy:      query.Get("unhealthy") == "true",
			NeedsAttention: query.Get("needsAttention") == "true",
			Selector:       query.Get("selector"),
		},
	}
	if query.Has("selector") && page.Members.Selector == "" {
		return page, api.Errorf(api.CodeInvalid, "the selector is empty").WithHint("leave it out to list every item")
	}
	if !query.Has("limit") {
		return page, nil
	}

	limit, err := strconv.Atoi(query.Get("limit"))
	if err != nil || limit < 1 || limit > maxPageSize {
		return page, api.Errorf(api.CodeInvalid, "limit must be from 1 to %d", maxPageSize)
	}
	page.Limit = limit
	return page, nil
}

// get adapts a function that returns the object which the URL's path names.
func get[T any](f func(ctx context.Context, name string) (*T, error)) httpapi.HandlerFunc {
	return httpapi.Reply(func(ctx context.Context, c *httpapi.Call) (*T, error) { return f(ctx, c.PathValue("name")) })
}

// remove adapts a function that deletes the object which the URL's path names.
func remove(f func(ctx context.Context, actor, name string) error) httpapi.HandlerFunc {
	return httpapi.Reply(func(ctx context.Context, c *httpapi.Call) (transport.Nothing, error) {
		return transport.Nothing{}, f(ctx, c.Actor, c.PathValue("name"))
	})
}

// command adapts a function that takes only the administrator's name.
func command[Response any](f func(ctx context.Context, actor string) (Response, error)) httpapi.HandlerFunc {
	return httpapi.Reply(func(ctx context.Context, c *httpapi.Call) (Response, error) { return f(ctx, c.Actor) })
}

// act adapts a function that takes the administrator's name and the request's body.
func act[Request, Response any](f func(context.Context, string, Request) (Response, error)) httpapi.HandlerFunc {
	return httpapi.Accept(func(ctx context.Context, c *httpapi.Call, request Request) (Response, error) {
		return f(ctx, c.Actor, request)
	})
}
