package outsidekey

import (
	"context"
	"crypto/sha256"
	"errors"

	"github.com/muster-k8s/muster/internal/integration/outsidekey/p11kit"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// pinKeeper logs in to tokens. A token locks itself after a few wrong PINs, so the keeper never tries a PIN again on a
// token that has refused it. It reads the PIN's file at each login, so a corrected file takes effect without a restart.
type pinKeeper struct {
	file string

	// turn has one slot, so that two keys of one token do not both try a wrong PIN. Its holder owns refused.
	turn    slots
	refused map[pinAttempt]error
}

// pinAttempt is one PIN on one token.
type pinAttempt struct {
	label, serial string
	pinHash       [sha256.Size]byte
}

func newPINKeeper(file string) *pinKeeper {
	return &pinKeeper{file: file, turn: make(slots, 1), refused: map[pinAttempt]error{}}
}

func (p *pinKeeper) read() (string, error) {
	pin, err := textfile.ReadToken(p.file)
	if err != nil {
		return "", wrong("--pkcs11-pin-file: %v", err).WithHint("the file must hold the user PIN, on one line")
	}
	return pin, nil
}

func (p *pinKeeper) login(ctx context.Context, session p11kit.Session, token p11kit.Token) error {
	switch {
	case p.file == "" && token.Flags&p11kit.LoginRequired == 0:
		return nil
	case p.file == "":
		return wrong("token %q needs a PIN", token.Label).WithHint("give the server --pkcs11-pin-file")
	}
	pin, err := p.read()
	if err != nil {
		return err
	}

	if err := p.turn.acquire(ctx); err != nil {
		return err
	}
	defer p.turn.release()

	attempt := pinAttempt{label: token.Label, serial: token.Serial, pinHash: sha256.Sum256([]byte(pin))}
	if err := p.refused[attempt]; err != nil {
		return err
	}
	if err := checkAttemptsLeft(token); err != nil {
		return err
	}

	err = session.Login(ctx, pin)
	switch {
	case errors.Is(err, p11kit.ErrPINIncorrect), errors.Is(err, p11kit.ErrPINInvalid),
		errors.Is(err, p11kit.ErrPINLenRange), errors.Is(err, p11kit.ErrPINExpired):
		p.refused[attempt] = wrong("token %q refused the PIN in --pkcs11-pin-file: %v", token.Label, err).
			WithHint("put the right PIN in %s; a running server does not try a refused PIN again", p.file)
		return p.refused[attempt]
	case errors.Is(err, p11kit.ErrPINLocked):
		return lockedError(token)
	}
	return err
}

// checkAttemptsLeft leaves a token's last attempt to a person. A server that is restarted again and again with a wrong
// PIN would otherwise lock the token.
func checkAttemptsLeft(token p11kit.Token) error {
	switch {
	case token.Flags&p11kit.PINLocked != 0:
		return lockedError(token)
	case token.Flags&p11kit.PINFinalTry != 0:
		return missingError{wrong("one more wrong PIN would lock token %q, so muster does not log in", token.Label).
			WithHint("check --pkcs11-pin-file, and reset the count with one correct `pkcs11-tool --login`")}
	}
	return nil
}

func lockedError(token p11kit.Token) error {
	return missingError{wrong("the PIN of token %q is locked", token.Label).
		WithHint("ask the token's security officer to unlock it")}
}
