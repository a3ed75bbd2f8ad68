package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/wire/transport"
)

func get[Response any](ctx context.Context, c *Client, path string) (*Response, error) {
	return transport.Call[Response](ctx, c.anyServer, http.MethodGet, path, transport.Nothing{})
}

func post[Response, Request any](ctx context.Context, c *Client, path string, request Request) (*Response, error) {
	return transport.Call[Response](ctx, c.anyServer, http.MethodPost, path, request)
}

func remove(ctx context.Context, c *Client, path string) error {
	_, err := transport.Call[transport.Nothing](ctx, c.anyServer, http.MethodDelete, path, transport.Nothing{})
	return err
}

// getPage fetches one page of a collection. after is the [api.List.Next] of the previous page, or "" for the first
// page. filter has more query parameters, and may be nil.
func getPage[T any](ctx context.Context, c *Client, path, after string, filter url.Values) (*api.List[T], error) {
	query := "after=" + url.QueryEscape(after)
	if len(filter) > 0 {
		query += "&" + filter.Encode()
	}
	return get[api.List[T]](ctx, c, path+"?"+query)
}

// list fetches every page of a collection. An empty collection gives an empty slice and not nil, so that the result is
// printed as [] in JSON.
func list[T any](ctx context.Context, c *Client, path string, filter url.Values) ([]T, error) {
	items := []T{}
	after := ""
	for {
		page, err := getPage[T](ctx, c, path, after, filter)
		if err != nil {
			return nil, err
		}
		items = append(items, page.Items...)
		if page.Next == "" {
			return items, nil
		}
		after = page.Next
	}
}

// itemPath returns the route of one item in a collection. The name always becomes a single path segment, so that no
// name can lead to another route.
func itemPath(collection, name string) string {
	// PathEscape leaves dots as they are, and the server's router would resolve these two names.
	switch name {
	case ".":
		return collection + "/%2E"
	case "..":
		return collection + "/%2E%2E"
	}
	return collection + "/" + url.PathEscape(name)
}
