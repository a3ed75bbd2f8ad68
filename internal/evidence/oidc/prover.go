package oidc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// commandTimeout bounds one run of --jwt-command.
const commandTimeout = 30 * time.Second

type prover evidence.Sources

// NewProver returns a prover that gets a JWT anew for each try, from a file, a command or the platform.
func NewProver(s evidence.Sources) evidence.Prover { return prover(s) }

func (p prover) Prove(ctx context.Context, q evidence.Question) (json.RawMessage, error) {
	asked, err := evidence.Decode[params](q)
	if err != nil {
		return nil, err
	}
	jwt, err := Fetch(ctx, evidence.Sources(p), asked.Audience, q.KeyID)
	if err != nil {
		return nil, err
	}
	return json.Marshal(proof{JWT: jwt}) //nolint:gosec // it goes to the pinned server
}

// Fetch gets a JWT: for the audience, which is bound to key, if its source takes one.
func Fetch(ctx context.Context, s evidence.Sources, audience string, key api.KeyID) (string, error) {
	plain, isMine := strings.CutSuffix(audience, api.OIDCSpec{}.BoundAudience(key))
	if !isMine {
		return "", errors.New("the server asks for an audience that is not bound to this machine's key")
	}
	content, source, err := prover(s).read(ctx, plain, audience)
	if errors.Is(err, textfile.ErrTooLarge) {
		return "", api.Errorf(api.CodeTooLarge, "%v", err).WithHint("it must hold one JWT and nothing else")
	} else if err != nil {
		return "", err
	}
	jwt := strings.TrimPrefix(textfile.Word(content), "Bearer ")
	if jwt == "" {
		return "", fmt.Errorf("%s holds no JWT yet", source)
	}
	// Whatever else was named by mistake may be a secret, and stays here.
	if strings.Count(jwt, ".") != 2 || strings.ContainsAny(jwt, " {}\",:") {
		return "", api.Errorf(api.CodeInvalid, "%s is not a JWT, or is cut short: a JWT is three parts joined by dots", source).
			WithHint("it must hold one JWT and nothing else")
	}
	return jwt, nil
}

func (p prover) read(ctx context.Context, plain, audience string) (content, source string, err error) {
	switch {
	case p.JWTPlatform != nil:
		content, err = p.JWTPlatform(ctx, plain, audience)
		return content, "the answer of --jwt-source", err
	case p.JWTCommand != nil:
		source = "the output of --jwt-command"
		output, err := p.JWTCommand.Replace("{audience}", audience).Run(ctx, commandTimeout)
		if err != nil {
			return "", source, fmt.Errorf("--jwt-command gave no JWT: %w", err)
		}
		content, err = textfile.Read(bytes.NewReader(output), source, MaxJWTBytes)
		return content, source, err
	case p.JWTFile != "":
		content, err = readFile(ctx, p.JWTFile)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("the JWT file %s does not exist yet", p.JWTFile)
		}
		return content, p.JWTFile, err
	}
	return "", "", api.Errorf(api.CodeInvalid, "the grant takes a JWT, and the agent has no source for one").
		WithHint("pass --jwt-file FILE, --jwt-command CMD or --jwt-source gcp|azure|kubernetes")
}

// readFile gives up when ctx ends, since the file may be a pipe that nobody writes to.
func readFile(ctx context.Context, path string) (string, error) {
	var content string
	done := make(chan error, 1)
	go func() {
		var err error
		content, err = textfile.ReadFile(path, MaxJWTBytes)
		done <- err
	}()
	select {
	case err := <-done:
		return content, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
