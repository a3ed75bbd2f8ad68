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

// pinAnnotation marks a Secret as written by muster. Its value is the pin that the hub had when the cluster joined.
const pinAnnotation = "muster/pin"

// errSecretChanged means that the session's view of its Secrets is out of date, and that the session must end.
var errSecretChanged = errors.New("another process has changed the agent's Secrets")

// secretData is the data of a Kubernetes Secret.
type secretData = map[string][]byte

func sameData(a, b secretData) bool { return maps.EqualFunc(a, b, bytes.Equal) }

// writeFunc is [secret.write], with the context and the pin of a session.
type writeFunc func(target *secret, data secretData) (changed bool, err error)

// secret is one of the agent's Secrets. It is replaced only if nobody else has changed its data since it was read.
// Changes to its labels or annotations do not count. Its methods are safe for concurrent use.
type secret struct {
	spoke *Spoke
	name  string

	mu sync.Mutex
	// known is the Secret as it was last read or written. It has no resource version if the Secret does not exist.
	known *core.Secret
	// unconfirmed is the data of a write that returned an error. The API server may have applied that write anyway.
	unconfirmed secretData
}

// readSecret reads a Secret in the agent's namespace. A Secret that does not exist is treated as empty.
func readSecret(ctx context.Context, spoke *Spoke, name string) (*secret, error) {
	s := &secret{spoke: spoke, name: name}
	found, err := s.get(ctx)
	if err != nil {
		return nil, err
	}

	s.known = found
	return s, nil
}

func (s *secret) String() string { return "Secret " + s.spoke.Namespace + "/" + s.name }

// data returns the data as it was last read or written.
func (s *secret) data() secretData {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.known.Data)
}

// pin returns the value of [pinAnnotation].
func (s *secret) pin() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known.Annotations[pinAnnotation]
}

// write replaces all the data in one step, unless the Secret already has that data. It returns [errSecretChanged] if
// another process has changed the data.
func (s *secret) write(ctx context.Context, data secretData, pin string) (changed bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()

	if s.unconfirmed != nil {
		if err := s.refresh(ctx); err != nil {
			return false, err
		}
	}
	if sameData(data, s.known.Data) {
		return false, nil
	}

	s.unconfirmed = data
	err = s.put(ctx, data, pin)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		// The conflict is harmless if someone has only added a label, or has deleted the Secret.
		if err := s.refresh(ctx); err != nil {
			return false, err
		}
		err = s.put(ctx, data, pin)
	}
	if err != nil {
		return false, s.spoke.apiError("write "+s.String(), err)
	}

	s.unconfirmed = nil
	return true, nil
}

// check creates the Secret again if it was deleted. It returns [errSecretChanged] if another process has changed the
// data.
func (s *secret) check(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()

	if err := s.refresh(ctx); err != nil {
		return err
	}
	if exists(s.known) || len(s.known.Data) == 0 {
		return nil
	}

	s.spoke.log.Warn("restoring a Secret that was deleted", "secret", s.name)
	return s.put(ctx, s.known.Data, s.known.Annotations[pinAnnotation])
}

// refresh reads the Secret again, and accepts it only if its data is this session's own. The caller holds the lock.
func (s *secret) refresh(ctx context.Context) error {
	found, err := s.get(ctx)
	if err != nil {
		return err
	}

	switch {
	case !exists(found):
		// The data is kept in memory, because this may now be the only copy of the member key.
		found.Data = s.known.Data
		found.Annotations = s.known.Annotations
	case sameData(found.Data, s.known.Data):
		// At most the metadata has changed.
	case s.unconfirmed != nil && sameData(found.Data, s.unconfirmed):
		// The write that returned an error was applied.
	default:
		return errSecretChanged
	}

	s.known = found
	return nil
}

func exists(secret *core.Secret) bool { return secret.ResourceVersion != "" }

func (s *secret) get(ctx context.Context) (*core.Secret, error) {
	found, err := s.spoke.client.Secrets(s.spoke.Namespace).Get(ctx, s.name, meta.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &core.Secret{ObjectMeta: meta.ObjectMeta{Name: s.name}}, nil
	}
	if err != nil {
		return nil, s.spoke.apiError("read "+s.String(), err)
	}
	return found, nil
}

// put updates or creates the Secret. The API server refuses if the Secret is no longer at the known resource version.
// The caller holds the lock.
func (s *secret) put(ctx context.Context, data secretData, pin string) error {
	next := s.known.DeepCopy()
	next.Data = data
	meta.SetMetaDataAnnotation(&next.ObjectMeta, pinAnnotation, pin)

	secrets := s.spoke.client.Secrets(s.spoke.Namespace)
	var written *core.Secret
	var err error
	if exists(next) {
		written, err = secrets.Update(ctx, next, meta.UpdateOptions{})
	} else {
		err = s.spoke.createInNamespace(ctx, func() (err error) {
			written, err = secrets.Create(ctx, next, meta.CreateOptions{})
			return err
		})
	}
	if err != nil {
		return err
	}

	s.known = written
	return nil
}
