package outsidekey

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/muster-k8s/muster/internal/integration/outsidekey/p11kit"
	"github.com/muster-k8s/muster/internal/lib/display"
)

const (
	// moduleTimeout is how long a module may take for one operation, including any login. A child that takes longer is
	// killed, and the next operation starts a new one.
	moduleTimeout = 10 * time.Second
	// idleTimeout ends the child of a key that is no longer used, such as the key of a retired CA.
	idleTimeout = 5 * time.Minute
)

// connection is the child process through which one key in a token is used. It starts the child when it is needed.
type connection struct {
	uri     pkcs11URI
	pin     *pinKeeper
	modules *modulePolicy

	// turn has one slot, because a child makes one call at a time. Its holder owns the fields below.
	turn slots
	// client is nil while no child runs.
	client *p11kit.Client
	key    openKey
	idle   *time.Timer
}

// openKey is a key in a session that is logged in.
type openKey struct {
	session p11kit.Session
	handle  p11kit.Object
	class   p11kit.Class
	keyType p11kit.KeyType
}

// operation uses a key, and returns a signature or a ciphertext.
type operation func(context.Context, openKey) ([]byte, error)

func newConnection(uri pkcs11URI, pin *pinKeeper, modules *modulePolicy) *connection {
	return &connection{uri: uri, pin: pin, modules: modules, turn: make(slots, 1)}
}

// run performs an operation with the key, which must be of the given class. If ctx ends first, the operation still
// finishes in the background. A caller that gives up therefore does not cost the other callers their child.
func (c *connection) run(ctx context.Context, class p11kit.Class, op operation) ([]byte, error) {
	if err := c.turn.acquire(ctx); err != nil {
		return nil, err
	}

	var result []byte
	done := make(chan error, 1)
	go func() {
		defer c.turn.release()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), moduleTimeout)
		defer cancel()

		var err error
		result, err = c.runInTurn(ctx, class, op)
		done <- err
	}()

	select {
	case err := <-done:
		return result, classifyTokenError(err)
	case <-ctx.Done():
		return nil, noAnswer(ctx.Err())
	}
}

func (c *connection) runInTurn(ctx context.Context, class p11kit.Class, op operation) ([]byte, error) {
	// The child may have died, or the token may have closed the session, since the last operation. So a failure on an
	// existing connection is followed by one attempt on a new connection.
	if c.client != nil && c.key.class == class {
		result, err := c.attempt(ctx, op)
		if err == nil || ctx.Err() != nil {
			return result, err
		}
	}

	c.disconnect()
	if err := c.connect(ctx, class); err != nil {
		c.disconnect()
		return nil, err
	}
	return c.attempt(ctx, op)
}

func (c *connection) attempt(ctx context.Context, op operation) ([]byte, error) {
	result, err := op(ctx, c.key)
	if err != nil {
		c.disconnect()
		return nil, err
	}
	c.idle.Reset(idleTimeout)
	return result, nil
}

// close ends the child, unless an operation is under way. That child ends when it is idle, or when this process exits.
func (c *connection) close() {
	select {
	case c.turn <- struct{}{}:
		c.disconnect()
		c.turn.release()
	default:
	}
}

func (c *connection) disconnect() {
	if c.client != nil {
		c.idle.Stop()
		c.client.Close()
		c.client = nil
	}
}

func (c *connection) connect(ctx context.Context, class p11kit.Class) error {
	module, err := c.modules.resolve(c.uri.modulePath)
	if err != nil {
		return err
	}
	if c.client, err = p11kit.Start(ctx, module); err != nil {
		return err
	}
	c.idle = time.AfterFunc(idleTimeout, c.close)

	token, err := c.findToken(ctx)
	if err != nil {
		return err
	}
	session, err := c.client.OpenSession(ctx, token.Slot)
	if err != nil {
		return err
	}
	if err := c.pin.login(ctx, session, token); err != nil {
		return err
	}

	c.key = openKey{session: session, class: class}
	if c.key.handle, err = c.findKey(ctx, session, class); err != nil {
		return err
	}
	c.key.keyType, err = session.KeyType(ctx, c.key.handle)
	return err
}

// findToken insists on exactly one token, so that the PIN is never tried on a token that it is not meant for.
func (c *connection) findToken(ctx context.Context) (p11kit.Token, error) {
	tokens, err := c.client.Tokens(ctx)
	if err != nil {
		return p11kit.Token{}, err
	}

	var labels []string
	for _, token := range tokens {
		labels = append(labels, strconv.Quote(token.Label))
	}
	matching := slices.DeleteFunc(tokens, func(token p11kit.Token) bool { return !c.uri.matches(token) })

	switch {
	case len(matching) == 1:
		return matching[0], nil
	case len(matching) > 1:
		return p11kit.Token{}, wrong("%d tokens match the URI", len(matching)).
			WithHint("add the attribute token or serial to the URI")
	case len(labels) == 0:
		return p11kit.Token{}, errors.New("the module has no token")
	}
	return p11kit.Token{}, missingError{wrong("no token matches the URI").
		WithHint("the module's tokens are %s", display.ShortList(labels))}
}

func (u pkcs11URI) matches(token p11kit.Token) bool {
	accepts := func(wanted, actual string) bool { return wanted == "" || wanted == actual }
	return accepts(u.token, token.Label) && accepts(u.serial, token.Serial) &&
		accepts(u.manufacturer, token.Manufacturer) && accepts(u.model, token.Model) &&
		accepts(u.slotID, strconv.FormatUint(token.Slot, 10))
}

// classNames describes a class of key.
type classNames struct {
	// uriType is the value of a URI's type attribute.
	uriType     string
	description string
	other       p11kit.Class
}

var classes = map[p11kit.Class]classNames{
	p11kit.PrivateKey: {"private", "a private key (ECDSA or RSA)", p11kit.SecretKey},
	p11kit.SecretKey:  {"secret-key", "a secret key (AES)", p11kit.PrivateKey},
}

func (c *connection) findKey(ctx context.Context, session p11kit.Session, class p11kit.Class) (p11kit.Object, error) {
	names := classes[class]
	if c.uri.objectType != "" && c.uri.objectType != names.uriType {
		return 0, wrong("the URI has the wrong type, because muster needs %s here", names.description).
			WithHint("write type=%s, or leave the type out", names.uriType)
	}

	template := p11kit.Template{Class: class, Label: c.uri.object, ID: c.uri.id}
	keys, err := session.Find(ctx, template, 2)
	switch {
	case err != nil:
		return 0, err
	case len(keys) == 1:
		return keys[0], nil
	case len(keys) > 1:
		return 0, wrong("several keys match the URI").WithHint("add the attribute object or id to the URI")
	}

	template.Class = names.other
	if others, _ := session.Find(ctx, template, 1); len(others) > 0 {
		return 0, wrong("its type is wrong: it is %s, and muster needs %s here",
			classes[names.other].description, names.description)
	}
	return 0, missingError{wrong("the token has no such key").
		WithHint("list the keys with `pkcs11-tool --module %s --login --list-objects`", c.uri.modulePath)}
}

// classifyTokenError separates the failures that come from a wrong setting from outages. It returns nil for nil.
func classifyTokenError(err error) error {
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return wrong("the program %s, which loads PKCS #11 modules for muster, is not installed", p11kit.Program).
			WithHint("install the package p11-kit; on Red Hat and SUSE systems, also install p11-kit-server")
	case errors.Is(err, p11kit.ErrCannotLoad):
		return wrong("%v", err).WithHint("check that module-path is the token's PKCS #11 library")
	case errors.Is(err, p11kit.ErrKeyFunctionNotPermitted), errors.Is(err, p11kit.ErrKeyTypeInconsistent),
		errors.Is(err, p11kit.ErrMechanismInvalid):
		return wrong("the token does not allow the operation with this key: %v", err).
			WithHint("a CA's key must allow CKM_ECDSA or CKM_RSA_PKCS, and an AES key must allow CKM_AES_ECB")
	}
	return err
}
