package outsidekey

import "context"

// Cipher encrypts small values with a symmetric key. The encryption is authenticated: only a user of the key can make a
// ciphertext that decrypts, and a changed ciphertext does not decrypt.
type Cipher struct {
	key
}

// Cipher returns the cipher for a URI, and contacts nobody. The URI must come from the flags of this process, because
// Cipher calls [Opener.AllowModuleOf].
func (o *Opener) Cipher(uri string) (*Cipher, error) {
	if err := o.AllowModuleOf(uri); err != nil {
		return nil, err
	}
	k, err := o.open(uri)
	if err != nil {
		return nil, err
	}
	return &Cipher{k}, nil
}

// Encrypt returns a new ciphertext at each call.
func (c *Cipher) Encrypt(ctx context.Context, plaintext []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()

	ciphertext, err := c.backend.encrypt(ctx, plaintext)
	return ciphertext, c.uri.describe(err)
}

// Decrypt reverses [Cipher.Encrypt]. It returns an error with api.CodeInvalid if the ciphertext was changed, or was
// made with another key.
func (c *Cipher) Decrypt(ctx context.Context, ciphertext []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, operationTimeout)
	defer cancel()

	plaintext, err := c.backend.decrypt(ctx, ciphertext)
	return plaintext, c.uri.describe(err)
}

func notDecrypted() error {
	return wrong("it is not the key that encrypted the value, or the value was changed")
}
