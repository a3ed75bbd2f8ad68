package spoke

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"sync"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// pinAnnotation marks a Secret as written for the hub with that pin.
const pinAnnotation = "muster/pin"

// errChanged ends a run of the agent whose Secrets another has written.
var errChanged = errors.New("another process has changed the agent's Secrets")

type data = map[string][]byte

// secret is one of the agent's Secrets, which it replaces only if nobody else
// has since it was read. That, and not the election, is what keeps a replica
// that was paused from sending a sync of its own.
type secret struct {
	spoke *Spoke
	name  string

	mu sync.Mutex
	// held is as it was last read or written; one that does not exist has no version.
	held *core.Secret
	// tried is what a write sent whose answer was lost.
	tried data
}

func (s *Spoke) readSecret(ctx context.Context, name string) (*secret, error) {
	read := &secret{spoke: s, name: name}
	var err error
	read.held, err = read.get(ctx)
	return read, err
}

func (s *secret) get(ctx context.Context) (*core.Secret, error) {
	found, err := s.spoke.core.Secrets(s.spoke.Namespace).Get(ctx, s.name, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &core.Secret{ObjectMeta: meta.ObjectMeta{Name: s.name}}, nil
	} else if err != nil {
		return nil, s.spoke.failed("read "+s.String(), err)
	}
	return found, nil
}

func (s *secret) String() string { return "Secret " + s.spoke.Namespace + "/" + s.name }

func (s *secret) content() (content data, pin string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.held.Data), s.held.Annotations[pinAnnotation]
}

// check puts the Secret back if it was deleted, and returns errChanged if its data is no longer the agent's own.
func (s *secret) check(ctx context.Context) error {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refresh(ctx); err != nil || s.held.ResourceVersion != "" || len(s.held.Data) == 0 {
		return err
	}
	s.spoke.log.Warn("putting back what was deleted", "secret", s.name)
	return s.put(ctx, s.held.Data, s.held.Annotations[pinAnnotation])
}

func (s *secret) refresh(ctx context.Context) error {
	found, err := s.get(ctx)
	switch {
	case err != nil:
		return err
	case found.ResourceVersion == "": // the member key may be nowhere but here
		found.Data, found.Annotations = s.held.Data, s.held.Annotations
	case !same(found.Data, s.held.Data) && (s.tried == nil || !same(found.Data, s.tried)):
		return errChanged
	}
	s.held = found
	return nil
}

func same(a, b data) bool { return maps.EqualFunc(a, b, bytes.Equal) }

// write replaces all the data in one step, unless it is the same.
func (s *secret) write(ctx context.Context, content data, pin string) (changed bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tried != nil {
		if err := s.refresh(ctx); err != nil {
			return false, err
		}
	}
	if same(content, s.held.Data) {
		return false, nil
	}
	s.tried = content
	err = s.put(ctx, content, pin)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		// Someone may only have given it a label.
		if err = s.refresh(ctx); err != nil {
			return false, err
		}
		err = s.put(ctx, content, pin)
	}
	if err != nil {
		return false, s.spoke.failed("write "+s.String(), err)
	}
	s.tried = nil
	return true, nil
}

func (s *secret) put(ctx context.Context, content data, pin string) (err error) {
	next, secrets := s.held.DeepCopy(), s.spoke.core.Secrets(s.spoke.Namespace)
	next.Data = content
	meta.SetMetaDataAnnotation(&next.ObjectMeta, pinAnnotation, pin)
	var written *core.Secret
	if next.ResourceVersion != "" {
		written, err = secrets.Update(ctx, next, meta.UpdateOptions{})
	} else if written, err = secrets.Create(ctx, next, meta.CreateOptions{}); apierrors.IsNotFound(err) {
		if err = s.spoke.makeNamespace(ctx); err == nil {
			written, err = secrets.Create(ctx, next, meta.CreateOptions{})
		}
	}
	if err == nil {
		s.held = written
	}
	return err
}

func (s *Spoke) makeNamespace(ctx context.Context) error {
	_, err := s.core.Namespaces().Create(ctx, &core.Namespace{ObjectMeta: meta.ObjectMeta{Name: s.Namespace}}, meta.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
