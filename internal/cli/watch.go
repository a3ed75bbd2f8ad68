package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/muster-k8s/muster/api"
)

const pollEvery = time.Second

// poll calls look again and again, until a signal. Once that has worked, a
// server that is away is waited for.
func (in *invocation) poll(look func() error) error {
	var stop context.CancelFunc
	in.ctx, stop = untilSignal(in.cmd)
	defer stop()
	for worked, away := false, false; ; {
		switch err := look(); {
		case in.ctx.Err() != nil:
			return nil
		case err == nil:
			worked, away = true, false
		case !worked || api.CodeOf(err) != "" && !api.CodeOf(err).Temporary():
			return err
		case !away:
			away = true
			in.note("waiting for the server: %v", err)
		}
		select {
		case <-time.After(pollEvery):
		case <-in.ctx.Done():
			return nil
		}
	}
}

// stream prints more items of a list that goes on: as rows, or each as a document.
func stream[T any](p *printer, items []T, columns []string, row func(T) []string) error {
	if p.format == "" {
		return show(p, items, func(page *page) {
			if columns != nil {
				page.row(columns...)
			}
			for _, item := range items {
				page.row(row(item)...)
			}
		})
	}
	for _, item := range items {
		if p.format == "yaml" {
			fmt.Fprintln(p.cmd.OutOrStdout(), "---")
		}
		if err := show(p, item, nil); err != nil {
			return err
		}
	}
	return nil
}

// watch prints the items, and then each one again that changes.
func (c collection[T]) watch(in invocation, list func(context.Context) ([]T, error)) error {
	seen, columns := map[string]string{}, c.columns
	return in.poll(func() error {
		items, err := list(in.ctx)
		if err != nil {
			return err
		}
		var changed []T
		now := map[string]string{}
		for _, item := range items {
			name := c.row(item)[0]
			if now[name] = gist(item); now[name] != seen[name] {
				changed = append(changed, item)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(seen)) {
			if now[name] == "" {
				in.note("%s/%s is no longer listed", c.name, name)
			}
		}
		err, seen, columns = stream(in.printer, changed, columns, c.row), now, nil
		return err
	})
}

// gist is an item without what changes all the time.
func gist[T any](item T) string {
	if m, isMember := any(&item).(*api.Member); isMember {
		m.SyncedAt, m.Link = time.Time{}, nil
	}
	encoded, _ := json.Marshal(item) // it was JSON a moment ago
	return string(encoded)
}
