package p11kit

import (
	"context"
	"errors"
	"strconv"
	"strings"
)

const (
	maxSlots = 1024
	// maxResultBytes is the room for a signature or a ciphertext. An RSA key of 8192 bits needs 1024 bytes.
	maxResultBytes = 2048
	// ulongBytes is the size of a CK_ULONG in the child, which runs on the same machine.
	ulongBytes = strconv.IntSize / 8
)

// function is a PKCS #11 function in p11-kit's protocol. Each message repeats the string that lists its types.
type function struct {
	id                 uint32
	name               string
	arguments, results string
}

var (
	initialize        = function{1, "C_Initialize", "ayyay", ""}
	finalize          = function{2, "C_Finalize", "", ""}
	getSlotList       = function{4, "C_GetSlotList", "yfu", "au"}
	getTokenInfo      = function{6, "C_GetTokenInfo", "u", "ssssuuuuuuuuuuuvvs"}
	openSession       = function{10, "C_OpenSession", "uu", "u"}
	login             = function{18, "C_Login", "uuay", ""}
	getAttributeValue = function{24, "C_GetAttributeValue", "uufA", "aAu"}
	findObjectsInit   = function{26, "C_FindObjectsInit", "uaA", ""}
	findObjects       = function{27, "C_FindObjects", "ufu", "au"}
	findObjectsFinal  = function{28, "C_FindObjectsFinal", "u", ""}
	encryptInit       = function{29, "C_EncryptInit", "uMu", ""}
	encrypt           = function{30, "C_Encrypt", "uayfy", "ay"}
	signInit          = function{42, "C_SignInit", "uMu", ""}
	sign              = function{43, "C_Sign", "uayfy", "ay"}
)

// Token describes the token in a slot.
type Token struct {
	Slot                               uint64
	Label, Manufacturer, Model, Serial string
	Flags                              TokenFlags
}

// Tokens returns the tokens that are present and initialized.
func (c *Client) Tokens(ctx context.Context) ([]Token, error) {
	const onlyWithToken = 1
	a, err := c.call(ctx, getSlotList, message{}.byte(onlyWithToken).uint32(maxSlots))
	if err != nil {
		return nil, err
	}

	var tokens []Token
	for _, slot := range a.ulongs() {
		token, err := c.token(ctx, slot)
		switch {
		case errors.Is(err, ErrTokenNotPresent), errors.Is(err, ErrTokenNotRecognized):
		case err != nil:
			return nil, err
		case token.Flags&TokenInitialized != 0:
			tokens = append(tokens, token)
		}
	}
	return tokens, a.err
}

func (c *Client) token(ctx context.Context, slot uint64) (Token, error) {
	a, err := c.call(ctx, getTokenInfo, message{}.ulong(slot))
	if err != nil {
		return Token{}, err
	}

	token := Token{Slot: slot}
	for _, field := range []*string{&token.Label, &token.Manufacturer, &token.Model, &token.Serial} {
		*field = strings.TrimRight(string(a.counted()), " \x00")
	}
	token.Flags = TokenFlags(a.ulong())
	return token, a.err
}

// Session is a read-only session with one token. It ends when its client is closed.
type Session struct {
	client *Client
	handle uint64
}

// OpenSession opens a session with the token in a slot.
func (c *Client) OpenSession(ctx context.Context, slot uint64) (Session, error) {
	const serialSession = 4
	a, err := c.call(ctx, openSession, message{}.ulong(slot).ulong(serialSession))
	if err != nil {
		return Session{}, err
	}
	session := Session{client: c, handle: a.ulong()}
	return session, a.err
}

// request starts the arguments of a call in the session.
func (s Session) request() message { return message{}.ulong(s.handle) }

// Login logs in as the token's normal user.
func (s Session) Login(ctx context.Context, pin string) error {
	const normalUser = 1
	_, err := s.client.call(ctx, login, s.request().ulong(normalUser).bytes([]byte(pin)))
	if errors.Is(err, ErrUserAlreadyLoggedIn) {
		return nil
	}
	return err
}

// Object is the handle of an object in a token.
type Object uint64

// Template selects objects. An empty label or ID matches every object.
type Template struct {
	Class     Class
	Label, ID string
}

func (t Template) appendTo(m message) message {
	// An attribute is its type, a byte that says that it has a value, the value's size in memory, and the value.
	attributes := message{}.uint32(attributeClass).byte(1).uint32(ulongBytes).ulong(uint64(t.Class))
	count := 1
	for attribute, value := range map[uint32]string{attributeLabel: t.Label, attributeID: t.ID} {
		if value != "" {
			attributes = attributes.uint32(attribute).byte(1).length(len(value)).counted([]byte(value))
			count++
		}
	}
	return append(m.length(count), attributes...)
}

// Find returns at most limit objects that match the template.
func (s Session) Find(ctx context.Context, template Template, limit uint32) ([]Object, error) {
	if _, err := s.client.call(ctx, findObjectsInit, template.appendTo(s.request())); err != nil {
		return nil, err
	}
	a, err := s.client.call(ctx, findObjects, s.request().uint32(limit))
	if err != nil {
		return nil, err
	}
	if _, err := s.client.call(ctx, findObjectsFinal, s.request()); err != nil {
		return nil, err
	}

	var objects []Object
	for _, handle := range a.ulongs() {
		objects = append(objects, Object(handle))
	}
	return objects, a.err
}

// KeyType returns the type of a key.
func (s Session) KeyType(ctx context.Context, key Object) (KeyType, error) {
	arguments := s.request().ulong(uint64(key)).length(1).uint32(attributeKeyType).uint32(ulongBytes)
	a, err := s.client.call(ctx, getAttributeValue, arguments)
	if err != nil {
		return 0, err
	}

	a.take(8) // The number of attributes, and the type of the only one.
	a.present()
	a.take(4) // The size of the value in memory.
	keyType := KeyType(a.ulong())
	return keyType, a.err
}

// Sign signs data with a private key.
func (s Session) Sign(ctx context.Context, mechanism Mechanism, key Object, data []byte) ([]byte, error) {
	if err := s.begin(ctx, signInit, mechanism, key); err != nil {
		return nil, err
	}
	return s.finish(ctx, sign, data)
}

// Encrypt encrypts data with a secret key.
func (s Session) Encrypt(ctx context.Context, mechanism Mechanism, key Object, data []byte) ([]byte, error) {
	if err := s.begin(ctx, encryptInit, mechanism, key); err != nil {
		return nil, err
	}
	return s.finish(ctx, encrypt, data)
}

// begin starts an operation with a mechanism that has no parameter.
//
// Up to version 0.25.5, p11-kit expects an empty parameter between such a mechanism and the key. Later versions expect
// nothing there, although the protocol's version is the same. They read the empty parameter as a part of the key's
// handle, and the module then refuses the handle. So begin tries the earlier form first, and remembers the outcome.
func (s Session) begin(ctx context.Context, f function, mechanism Mechanism, key Object) error {
	c := s.client
	if !c.omitsParameter {
		_, err := c.call(ctx, f, s.request().uint32(uint32(mechanism)).uint32(absentArray).ulong(uint64(key)))
		if !errors.Is(err, ErrKeyHandleInvalid) && !errors.Is(err, ErrObjectHandleInvalid) {
			return err
		}
	}

	_, err := c.call(ctx, f, s.request().uint32(uint32(mechanism)).ulong(uint64(key)))
	c.omitsParameter = c.omitsParameter || err == nil
	return err
}

func (s Session) finish(ctx context.Context, f function, data []byte) ([]byte, error) {
	a, err := s.client.call(ctx, f, s.request().bytes(data).uint32(maxResultBytes))
	if err != nil {
		return nil, err
	}
	result := a.bytes()
	return result, a.err
}
